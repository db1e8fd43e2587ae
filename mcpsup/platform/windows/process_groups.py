"""What is in servers' jobs: how much memory, and which living processes."""

import contextlib
import sys
from collections.abc import Iterable

import psutil
import trio

from mcpsup.platform.windows import job

assert sys.platform == "win32"


def resident(group: int) -> int:
    """The working sets of all the processes in a job. It takes a while, so use a thread."""
    return sum(map(_resident, job.members(group)))


def _resident(pid: int) -> int:
    with contextlib.suppress(OSError, psutil.Error):
        return psutil.Process(pid).memory_info().rss
    return 0


async def until_suspended(pid: int) -> None:
    """Windows has stopped its threads by the time that `suspend_group` returns."""
    await trio.lowlevel.checkpoint()


def living_members(groups: Iterable[int]) -> list[int]:
    return [pid for group in groups for pid in job.members(group)]
