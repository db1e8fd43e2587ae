"""Waking those who wait for something to be true of a server."""

from collections.abc import Callable

import trio

from mcpsup.supervision.actor import Actor


class ChangeNotifier:
    """The dispatcher announces each change here. Waiting for one server costs nothing per other."""

    def __init__(self) -> None:
        self._events: dict[Actor | None, trio.Event] = {}
        self._listeners: list[Callable[[Actor | None], None]] = []

    def listen(self, listener: Callable[[Actor | None], None]) -> None:
        self._listeners.append(listener)

    def announce(self, actor: Actor | None) -> None:
        """With None, anything may have changed."""
        for key in list(self._events) if actor is None else (actor, None):
            if (event := self._events.pop(key, None)) is not None:
                event.set()
        for listener in self._listeners:
            listener(actor)

    async def until(self, condition: Callable[[], object], actor: Actor | None = None) -> None:
        """The condition is tried after each change of `actor`, or without one of any."""
        while not condition():
            await self._events.setdefault(actor, trio.Event()).wait()
