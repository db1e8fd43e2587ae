"""Finding a server's descendants, and ending servers after mcpsup itself has been killed.

The guardian runs this file as a script, so it imports nothing from the package and starts quickly.
Its argument is a prefix. Each environment variable that has it names, after it, a process group's
id or a marker variable.
"""

import contextlib
import os
import signal
import sys
import time
from collections.abc import Collection, Iterable, Mapping
from typing import Final

import psutil

assert sys.platform != "win32"

# The servers' input closed when mcpsup died. Each signal follows a wait of this many seconds.
_STOP_SEQUENCE: Final = ((0.5, (signal.SIGTERM, signal.SIGCONT)), (1.5, (signal.SIGKILL,)))
_POLL: Final = 0.02

# Unlike a pid, it never comes to stand for a later process.
ProcessHandle = psutil.Process


def find_tree(markers: Collection[str]) -> set[psutil.Process]:
    """Every live process that carries one of the markers, or descends from one that does."""
    return set(_find_marked(markers))


def find_detached(groups: Mapping[str, int]) -> dict[str, dict[psutil.Process, str]]:
    """For each marker, the processes that are outside its group, with their names."""
    found: dict[str, dict[psutil.Process, str]] = {}
    for process, marker in _find_marked(groups).items():
        with contextlib.suppress(psutil.Error, OSError):
            if os.getpgid(process.pid) != groups[marker]:
                found.setdefault(marker, {})[process] = process.name()
    return found


def is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _find_marked(markers: Collection[str]) -> dict[psutil.Process, str]:
    if not markers:
        return {}
    children: dict[int, list[psutil.Process]] = {}
    unvisited = []
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if pid > 1 and pid != os.getpid() and process.status() != psutil.STATUS_ZOMBIE:
                children.setdefault(process.ppid(), []).append(process)
                unvisited += [(process, name) for name in process.environ() if name in markers]
    tree = {}
    while unvisited:
        process, marker = unvisited.pop()
        tree[process] = marker
        unvisited += [(child, marker) for child in children.pop(process.pid, [])]
    return tree


def send(processes: Iterable[psutil.Process], *numbers: signal.Signals) -> None:
    """Signal processes. psutil checks each start time first, so a reused pid is never hit."""
    for process in processes:
        for number in numbers:
            with contextlib.suppress(psutil.Error):
                process.send_signal(number)


def is_still_ours(group: int, since: float) -> bool:
    """Whether the group that had this id at the time `since` still exists.

    An id is not reused while its group has members, and a new group starts with a leader of that
    pid. So the group is the old one unless its leader is younger than `since`.
    """
    if group <= 1 or group == os.getpgrp():
        return False
    with contextlib.suppress(psutil.Error):
        if psutil.Process(group).create_time() > since:
            return False
    try:
        os.killpg(group, 0)
    except OSError:
        return False
    return True


def main(prefix: str) -> None:
    since = psutil.Process().create_time()
    listed = [name.removeprefix(prefix) for name in os.environ if name.startswith(prefix)]
    groups = [int(entry) for entry in listed if entry.isdigit()]
    markers = {entry for entry in listed if not entry.isdigit()}
    tree = find_tree(markers)
    for wait, numbers in _STOP_SEQUENCE:
        deadline = time.monotonic() + wait
        while (groups := [group for group in groups if is_still_ours(group, since)]) or tree:
            if time.monotonic() >= deadline:
                break
            time.sleep(_POLL)
            tree = {process for process in tree if process.is_running()}
        for group in groups:
            for number in numbers:
                with contextlib.suppress(OSError):
                    os.killpg(group, number)
        tree |= find_tree(markers)
        send(tree, *numbers)


if __name__ == "__main__":
    main(sys.argv[1])
