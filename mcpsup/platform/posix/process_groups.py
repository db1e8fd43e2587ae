"""What is in servers' process groups: how much memory, and which living processes."""

import contextlib
import math
import os
import sys
from collections.abc import Iterable, Mapping
from typing import Final

import psutil
import trio

from mcpsup.platform.posix import reaper

assert sys.platform != "win32"

_SCAN_LASTS: Final = 0.5  # seconds


class MemorySampler:
    """Measures single servers again and again. They share each scan of the system's processes."""

    def __init__(self) -> None:
        self._groups: set[int] = set()
        self._trees: dict[str, int] = {}  # the group of each, by its marker
        self._members: dict[int, list[int]] = {}
        self._scanned = -math.inf
        self._turn = trio.Lock()

    def add(self, group: int, marker: str, *, is_tree: bool) -> None:
        """Include a server in the scans. Of a tree, the descendants outside the group count too."""
        self._groups.add(group)
        if is_tree:
            self._trees[marker] = group

    def remove(self, group: int, marker: str) -> None:
        self._groups.discard(group)
        self._trees.pop(marker, None)
        self._members.pop(group, None)

    async def measure(self, group: int) -> int:
        """Its resident bytes. A process that has only just started may be left out."""
        asked, alone = trio.current_time(), trio.CapacityLimiter(1)
        async with self._turn:
            if group not in self._groups:
                return 0
            if group not in self._members or asked > self._scanned + _SCAN_LASTS:
                self._members = await trio.to_thread.run_sync(
                    _members, set(self._groups), dict(self._trees), limiter=alone
                )
                self._scanned = trio.current_time()
            members = self._members[group]
            return await trio.to_thread.run_sync(_resident, members, limiter=alone)


def _members(groups: Iterable[int], trees: Mapping[str, int]) -> dict[int, list[int]]:
    members: dict[int, list[int]] = {group: [] for group in groups}
    for pid in psutil.pids():
        with contextlib.suppress(OSError, KeyError):
            members[os.getpgid(pid)].append(pid)
    for marker, detached in reaper.find_detached(trees, is_unreaped=True).items():
        members[trees[marker]] += [process.pid for process in detached]
    return members


def _resident(pids: Iterable[int]) -> int:
    size = 0
    for pid in pids:
        with contextlib.suppress(OSError, psutil.Error):
            size += psutil.Process(pid).memory_info().rss
    return size


async def until_suspended(pid: int) -> None:
    """Wait until a process that was told to suspend has done so, or has gone."""
    with contextlib.suppress(psutil.Error):
        while psutil.Process(pid).status() != psutil.STATUS_STOPPED:
            await trio.sleep(0.001)


def living_members(groups: Iterable[int]) -> list[int]:
    found, wanted = list[int](), set(groups)
    for process in psutil.process_iter():
        with contextlib.suppress(OSError, psutil.Error):
            if os.getpgid(process.pid) in wanted and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process.pid)
    return found
