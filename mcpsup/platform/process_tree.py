"""A server's process with its group and, under `killMode: tree`, the descendants that left it."""

import contextlib
import os
import signal
from collections.abc import Callable
from typing import Final

import psutil
import trio

from mcpsup.platform import reaper
from mcpsup.platform.guardian import Guardian
from mcpsup.platform.process import Process
from mcpsup.text import printable

# A process in uninterruptible sleep ignores even SIGKILL, and must not hold up its successor.
_KILL_WAIT: Final = 5


class ProcessTree:
    """All the processes of one local server, to be signalled and waited for together."""

    def __init__(
        self,
        leader: Process,
        guardian: Guardian,
        marker: str,
        warn: Callable[[str], None],
        *,
        ends_tree: bool,
    ) -> None:
        self.leader = leader
        self._guardian = guardian
        self.marker = marker
        self.ends_tree = ends_tree
        self._warn = warn
        self._detached: set[psutil.Process] = set()
        self._ended = False
        guardian.watch(leader.pid)

    async def find_detached(self) -> None:
        """Look while parents are alive: an orphan that also lost its marker cannot be found."""
        if not self.ends_tree:
            return
        alone = trio.CapacityLimiter(1)
        tree = await trio.to_thread.run_sync(reaper.find_tree, [self.marker], limiter=alone)
        for process in tree - self._detached:
            with contextlib.suppress(OSError, psutil.Error):
                if os.getpgid(process.pid) != self.leader.pid:
                    self._detached.add(process)
                    name = printable(process.name())
                    self._warn(f"ending process {process.pid} ({name}), which left the group")

    def signal(self, *numbers: signal.Signals) -> None:
        self.leader.signal_group(*numbers)
        reaper.send(self._detached, *numbers)

    async def end(self) -> int | None:
        """Kill whatever is left, and return the leader's exit status. Cannot be cancelled."""
        if not self._ended:
            with trio.move_on_after(_KILL_WAIT, shield=True):
                await self.find_detached()
                self.signal(signal.SIGKILL)
                await self.leader.wait_exit()
            self.signal(signal.SIGKILL)
            self._ended = True
            # Before the reap, which frees the id for reuse.
            self._guardian.forget(self.leader.pid)
        return self.leader.reap()
