"""Reporting the processes that left a server's group and outlived it.

They may be a browser or a tmux that is meant to stay, so only `killMode: tree` ends them.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Final

import trio

from mcpsup.text import count, printable

if TYPE_CHECKING:
    from mcpsup.platform.reaper import ProcessHandle

# A search reads every process's environment. It waits, so as to cost a restart nothing.
_DELAY: Final = 0.2
_NAMED: Final = 10


class DetachedProcesses:
    """Searches for them after each process's end, and remembers them while they live."""

    def __init__(self, warn: Callable[[str, str], None]) -> None:
        self._warn = warn
        self._wanted: dict[str, tuple[str, int]] = {}  # by marker: the server, and its group
        self._found: dict[str, set[ProcessHandle]] = {}
        self._searching = trio.Lock()
        self._waiting = trio.lowlevel.ParkingLot()
        self._scope = trio.CancelScope()

    def look_for(self, server: str, marker: str, group: int) -> None:
        self._wanted[marker] = server, group
        self._waiting.unpark_all()

    def pids(self, server: str) -> tuple[int, ...]:
        if not self._found.get(server):
            return ()
        from mcpsup.platform.reaper import is_alive

        self._found[server] = set(filter(is_alive, self._found[server]))
        return tuple(sorted(process.pid for process in self._found[server]))

    async def run(self) -> None:
        with self._scope:
            while True:
                if not self._wanted:
                    await self._waiting.park()
                await trio.sleep(_DELAY)
                await self.search()

    async def close(self) -> None:
        await self.search()
        self._scope.cancel()

    async def search(self) -> None:
        """Now, for the processes that have ended so far."""
        async with self._searching:
            if not self._wanted:
                return
            from mcpsup.platform.reaper import find_detached

            wanted = dict(self._wanted)
            groups = {marker: group for marker, (_, group) in wanted.items()}
            alone = trio.CapacityLimiter(1)
            found = await trio.to_thread.run_sync(find_detached, groups, limiter=alone)
            for marker, (server, _) in wanted.items():
                del self._wanted[marker]
                if names := found.get(marker):
                    self._found.setdefault(server, set()).update(names)
                    self._report(server, {process.pid: name for process, name in names.items()})

    def _report(self, server: str, names: dict[int, str]) -> None:
        listed = [f"{pid} ({printable(name)})" for pid, name in sorted(names.items())[:_NAMED]]
        self._warn(
            server,
            f"{count(len(names), 'detached descendant')} outlived it: {', '.join(listed)}. "
            'To end these with the server, set "killMode": "tree".',
        )
