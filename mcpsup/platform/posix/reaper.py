"""Finding a server's descendants, and ending servers after mcpsup itself has been killed.

The guardian runs this file as a script, so it imports nothing from the package and starts quickly.
Its argument is a prefix. Each environment variable that has it names, after it, a process group's
id, a marker variable, or `SESSION` and the id of a group whose whole tree is to be ended.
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
# The marker of a container's watcher (containers/watcher.py), which is woken and waited for.
_WATCHER: Final = "MCPSUP_WATCHER_"
_WATCHER_WAIT: Final = 10
SESSION: Final = "SESSION_"

# Unlike a pid, it never comes to stand for a later process.
ProcessHandle = psutil.Process


def find_tree(markers: Collection[str], sessions: Iterable[int] = ()) -> set[psutil.Process]:
    """Every live process with one of the markers or in one of the sessions, and its descendants."""
    return set(_find_marked(markers, dict.fromkeys(sessions, "")))


def find_detached(
    groups: Mapping[str, int], *, is_unreaped: bool = False
) -> dict[str, dict[psutil.Process, str]]:
    """For each marker, the processes that are outside its group, with their names.

    While a group's leader `is_unreaped`, its id is also that of the server's session, and of no
    stranger's. That finds processes that have dropped the marker, or whose environment is hidden.
    """
    found: dict[str, dict[psutil.Process, str]] = {}
    sessions = {group: marker for marker, group in groups.items() if is_unreaped}
    for process, marker in _find_marked(groups, sessions).items():
        with contextlib.suppress(psutil.Error, OSError):
            if os.getpgid(process.pid) != groups[marker]:
                found.setdefault(marker, {})[process] = process.name()
    return found


def is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def environment_of(process: psutil.Process) -> dict[str, str]:
    """Empty if it cannot be read. macOS hides that of its own programs, such as /bin/sh."""
    # SystemError is how psutil 7.2.2 reports one kind of refusal on macOS.
    with contextlib.suppress(psutil.Error, OSError, SystemError):
        return process.environ()
    return {}


def _find_marked(
    markers: Collection[str], sessions: Mapping[int, str]
) -> dict[psutil.Process, str]:
    if not (markers or sessions):
        return {}
    children: dict[int, list[psutil.Process]] = {}
    unvisited = []
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if pid > 1 and pid != os.getpid() and process.status() != psutil.STATUS_ZOMBIE:
                children.setdefault(process.ppid(), []).append(process)
                if sessions and (session := os.getsid(pid)) in sessions:
                    unvisited.append((process, sessions[session]))
                else:
                    names = environment_of(process)
                    unvisited += [(process, name) for name in names if name in markers]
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
    watchers = {entry for entry in listed if entry.startswith(_WATCHER)}
    markers = {one for one in listed if not (one.isdigit() or one.startswith((SESSION, _WATCHER)))}
    sessions = {int(entry.removeprefix(SESSION)) for entry in listed if entry.startswith(SESSION)}
    tree = find_tree(markers, [one for one in sessions if is_still_ours(one, since)])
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
        tree |= find_tree(markers, sessions.intersection(groups))
        send(tree, *numbers)
    _end_containers(find_tree(watchers))


def _end_containers(watchers: set[psutil.Process]) -> None:
    """Their clients are gone. A frozen daemon's watchers would not notice that by themselves."""
    send(watchers, signal.SIGTERM)
    deadline = time.monotonic() + _WATCHER_WAIT
    while any(map(is_alive, watchers)) and time.monotonic() < deadline:
        time.sleep(_POLL)


if __name__ == "__main__":
    main(sys.argv[1])
