"""Reading the PATH of a server's processes."""

import contextlib
import os
from collections.abc import Iterator

import psutil


def search_paths(pid: int) -> Iterator[str]:
    """The entries of that process's PATH, and then of its descendants', parents first."""
    with contextlib.suppress(OSError, psutil.Error):
        leader = psutil.Process(pid)
        for process in [leader, *leader.children(recursive=True)]:
            with contextlib.suppress(OSError, psutil.Error, SystemError):  # the last on macOS
                yield from process.environ().get("PATH", "").split(os.pathsep)
