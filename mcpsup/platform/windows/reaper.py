"""Finding the descendants that outlived a server. On Windows its job leaves none."""

import sys
from collections.abc import Mapping

import psutil

assert sys.platform == "win32"

ProcessHandle = psutil.Process


def find_detached(groups: Mapping[str, int]) -> dict[str, dict[psutil.Process, str]]:
    return {}


def is_alive(process: psutil.Process) -> bool:
    return process.is_running()
