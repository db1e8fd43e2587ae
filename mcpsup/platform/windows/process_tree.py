"""A server's process with its job. No descendant can leave that, whatever `killMode` says."""

import sys
from collections.abc import Callable
from typing import Final

import trio

from mcpsup.platform.windows import guardian, job, process, process_groups

assert sys.platform == "win32"

# A process that waits for a driver outlasts its termination, and must not hold up its successor.
_KILL_WAIT: Final = 5
_POLL: Final = 0.005


class ProcessScanner:
    """Measures the servers of one supervisor, one at a time. A job lists its own processes."""

    def __init__(self) -> None:
        self._thread = trio.CapacityLimiter(1)

    async def measure(self, group: int) -> int:
        return await trio.to_thread.run_sync(process_groups.resident, group, limiter=self._thread)


class ProcessTree:
    """All the processes of one local server, to be ended and waited for together."""

    def __init__(
        self,
        leader: process.Process,
        guardian: guardian.Guardian,
        scanner: ProcessScanner,
        marker: str,
        warn: Callable[[str], None],
        *,
        ends_tree: bool,
    ) -> None:
        self.leader = leader
        self._scanner = scanner
        self.marker = marker
        self.ends_tree = True
        self._ended = False

    async def find_detached(self) -> None:
        """There are none to find."""

    async def memory(self) -> int:
        """The resident bytes of the job."""
        return await self._scanner.measure(self.leader.pid)

    def terminate(self) -> None:
        """End them all. Windows has no way to ask a program without a window to exit."""
        self.leader.kill_group()

    async def end(self) -> int | None:
        """Kill whatever is left, and return the leader's exit status. Cannot be cancelled."""
        if not self._ended:
            self._ended = True
            self.leader.kill_group()
            with trio.move_on_after(_KILL_WAIT, shield=True):
                await self.leader.wait_exit()
                while job.members(self.leader.pid):  # they may hold files that a successor needs
                    await trio.sleep(_POLL)
        return self.leader.reap()
