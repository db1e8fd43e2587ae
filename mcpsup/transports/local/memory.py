"""How much memory servers use."""

import contextlib
import os
from collections.abc import Iterable

import psutil


def of_groups(groups: Iterable[int]) -> dict[int, int]:
    """The resident bytes of all the processes in each group. It takes a while, so use a thread."""
    sizes = dict.fromkeys(groups, 0)
    for pid in psutil.pids():
        with contextlib.suppress(OSError, psutil.Error):
            if (group := os.getpgid(pid)) in sizes:
                sizes[group] += psutil.Process(pid).memory_info().rss
    return sizes
