"""What is in servers' process groups: how much memory, and which living processes."""

import contextlib
import math
import os
import sys
from collections.abc import Iterable
from typing import Final

import psutil
import trio

assert sys.platform != "win32"

_SCAN_LASTS: Final = 0.5  # seconds


class MemorySampler:
    """Measures single groups again and again. They share each scan of the system's processes."""

    def __init__(self) -> None:
        self._members: dict[int, list[int]] = {}
        self._scanned = -math.inf
        self._thread = trio.CapacityLimiter(1)

    async def measure(self, group: int) -> int:
        """Its resident bytes. A process that has only just started may be left out."""
        now = trio.current_time()
        return await trio.to_thread.run_sync(self._measure, group, now, limiter=self._thread)

    def _measure(self, group: int, now: float) -> int:
        if group not in self._members or now > self._scanned + _SCAN_LASTS:
            self._members, self._scanned = _members_by_group(), now
        return _resident(self._members.get(group, ()))


def memory(groups: Iterable[int]) -> dict[int, int]:
    """The resident bytes of all the processes in each group. It takes a while, so use a thread."""
    members = _members_by_group()
    return {group: _resident(members.get(group, ())) for group in groups}


def _members_by_group() -> dict[int, list[int]]:
    members: dict[int, list[int]] = {}
    for pid in psutil.pids():
        with contextlib.suppress(OSError):
            members.setdefault(os.getpgid(pid), []).append(pid)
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
