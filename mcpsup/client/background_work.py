"""The tasks that carry on an exchange or answer a server, so that the reader never waits."""

from collections.abc import Awaitable, Callable, Hashable

import trio


class BackgroundWork:
    """Runs some work for each key, until it is done or cancelled, or the connection ends."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        self._open: dict[Hashable, trio.CancelScope] = {}

    def __len__(self) -> int:
        return len(self._open)

    def __contains__(self, key: Hashable) -> bool:
        return key in self._open

    def begin(self, key: Hashable, work: Callable[[], Awaitable[None]]) -> None:
        scope = self._open[key] = trio.CancelScope()

        async def run() -> None:
            try:
                with scope:
                    await work()
            finally:
                if self._open.get(key) is scope:
                    del self._open[key]

        self._nursery.start_soon(run)

    def cancel(self, key: Hashable) -> None:
        if scope := self._open.get(key):
            scope.cancel()
