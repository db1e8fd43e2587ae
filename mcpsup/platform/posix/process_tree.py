"""A server's process with its group and, under `killMode: tree`, the descendants that left it."""

import signal
import sys
from collections.abc import Callable
from functools import partial
from typing import Final

import psutil
import trio
from msgspec import Struct, field

# Ahead of these imports, since mypy finds no names in those modules when it checks for Windows.
# ruff: noqa: E402
assert sys.platform != "win32"

from mcpsup.platform.posix import reaper
from mcpsup.platform.posix.guardian import Guardian
from mcpsup.platform.posix.process import Process
from mcpsup.platform.posix.process_groups import MemorySampler
from mcpsup.text import printable

# A process in uninterruptible sleep ignores even SIGKILL, and must not hold up its successor.
_KILL_WAIT: Final = 5


class _Search(Struct):
    """One scan for detached processes, and the servers that it is for."""

    groups: dict[str, int] = field(default_factory=dict)  # by marker
    found: dict[str, dict[psutil.Process, str]] | None = None


class ProcessScanner:
    """Scans the system's processes for all the servers of one supervisor.

    Servers that ask at about the same time share a scan. Otherwise stopping or measuring N servers
    would read every process N times.
    """

    def __init__(self) -> None:
        self.memory = MemorySampler()
        self._next = _Search()
        self._searching = trio.Lock()

    async def find_detached(self, marker: str, group: int) -> dict[psutil.Process, str]:
        """A server's processes outside its group, with names. The scan begins after this call."""
        search = self._next
        search.groups[marker] = group
        async with self._searching:
            if search.found is None:
                if search is self._next:
                    self._next = _Search()
                search.found = await trio.to_thread.run_sync(
                    partial(reaper.find_detached, search.groups, is_unreaped=True),
                    limiter=trio.CapacityLimiter(1),
                )
        return search.found.get(marker, {})


class ProcessTree:
    """All the processes of one local server, to be signalled and waited for together."""

    def __init__(
        self,
        leader: Process,
        guardian: Guardian,
        scanner: ProcessScanner,
        marker: str,
        warn: Callable[[str], None],
        *,
        ends_tree: bool,
    ) -> None:
        self.leader = leader
        self._guardian = guardian
        self._scanner = scanner
        self.marker = marker
        self.ends_tree = ends_tree
        self._warn = warn
        self._detached: set[psutil.Process] = set()
        self._ended = False
        guardian.watch(leader.pid)
        if ends_tree:
            guardian.watch(f"{reaper.SESSION}{leader.pid}")
        scanner.memory.add(leader.pid, marker, is_tree=ends_tree)

    async def find_detached(self) -> None:
        """Find descendants outside the group. Call it early: an unmarked orphan cannot be found."""
        if not self.ends_tree:
            return
        found = await self._scanner.find_detached(self.marker, self.leader.pid)
        for process in found.keys() - self._detached:
            self._detached.add(process)
            name = printable(found[process])
            self._warn(f"ending process {process.pid} ({name}), which left the group")

    async def memory(self) -> int:
        """The resident bytes of the group, or of the whole tree if that is ended with it."""
        return await self._scanner.memory.measure(self.leader.pid)

    def terminate(self) -> None:
        """Ask all of its processes to exit, even those that are suspended."""
        self._signal(signal.SIGTERM, signal.SIGCONT)

    def _signal(self, *numbers: signal.Signals) -> None:
        self.leader.signal_group(*numbers)
        reaper.send(self._detached, *numbers)

    async def end(self) -> int | None:
        """Kill whatever is left, and return the leader's exit status. Cannot be cancelled."""
        if not self._ended:
            with trio.move_on_after(_KILL_WAIT, shield=True):
                await self.find_detached()
                self._signal(signal.SIGKILL)
                await self.leader.wait_exit()
            self._signal(signal.SIGKILL)
            self._ended = True
            # Before the reap, which frees the id for reuse.
            self._guardian.forget(self.leader.pid)
            if self.ends_tree:
                self._guardian.forget(f"{reaper.SESSION}{self.leader.pid}")
            self._scanner.memory.remove(self.leader.pid, self.marker)
        return self.leader.reap()
