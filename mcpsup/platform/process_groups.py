"""What is in servers' process groups: how much memory, and which living processes."""

import contextlib
import os
from collections.abc import Iterable

import psutil


def memory(groups: Iterable[int]) -> dict[int, int]:
    """The resident bytes of all the processes in each group. It takes a while, so use a thread."""
    sizes = dict.fromkeys(groups, 0)
    for pid in psutil.pids():
        with contextlib.suppress(OSError, psutil.Error):
            if (group := os.getpgid(pid)) in sizes:
                sizes[group] += psutil.Process(pid).memory_info().rss
    return sizes


def living_members(groups: Iterable[int]) -> list[int]:
    found, wanted = list[int](), set(groups)
    for process in psutil.process_iter():
        with contextlib.suppress(OSError, psutil.Error):
            if os.getpgid(process.pid) in wanted and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process.pid)
    return found
