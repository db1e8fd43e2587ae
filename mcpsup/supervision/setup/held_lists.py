"""Keeping a new process's lists from the catalog until it has been set up."""

from collections.abc import Callable

import trio
from msgspec.structs import replace

from mcpsup.protocol.codec import Json
from mcpsup.protocol.revisions import TOOLS, Kind
from mcpsup.supervision.list_refresher import Refresh


class HeldLists:
    """A server may list some tools only after a login. A restart must not make those disappear."""

    def __init__(self, publish: Callable[[Refresh], object]) -> None:
        self._publish = publish
        self._held: dict[Kind, Refresh] | None = None
        self.tools: dict[str, Json] = {}  # as this process last listed them

    def hold(self) -> None:
        self._held = {}

    def publish(self, refresh: Refresh) -> None:
        if refresh.kind is TOOLS and refresh.items is not None:
            self.tools = refresh.items
        if self._held is None or refresh.items is None:
            self._publish(refresh)
        else:
            self._held[refresh.kind] = replace(refresh, done=trio.Event(), is_announced=False)
            refresh.done.set()

    async def release(self) -> None:
        """Returns when the catalog has them."""
        held, self._held = self._held or {}, None
        for refresh in held.values():
            self._publish(refresh)
        for refresh in held.values():
            await refresh.done.wait()
