"""Handing events to any number of readers, none of which can hold up the rest."""

import weakref
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from typing import Final, Self

import trio

from mcpsup.observe.events import LEVELS, Event, EventsDropped, Level

CAPACITY: Final = 1024


class Closing(ABC):
    """A stream that `with` and `async with` both close."""

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()


class EventStream(Closing):
    """The events from the moment it was opened. Iterate with `async for`.

    It keeps the newest 1,024. A reader that falls further behind gets an `EventsDropped` in place
    of the oldest. It ends with the supervisor, or when closed, as `with` and `async with` do.
    """

    def __init__(self, level: Level) -> None:
        if level not in LEVELS:
            raise ValueError(f"level must be one of {', '.join(LEVELS)}")
        self._levels = LEVELS[LEVELS.index(level) :]
        self._events: deque[Event] = deque(maxlen=CAPACITY)
        self._dropped = 0
        self._closed = False
        self._readers = trio.lowlevel.ParkingLot()

    def _put(self, event: Event) -> None:
        if not self._closed and event.level in self._levels:
            self._dropped += len(self._events) == CAPACITY
            self._events.append(event)
            self._readers.unpark_all()

    def close(self) -> None:
        """Take no more events. Those already here can still be read."""
        self._closed = True
        self._readers.unpark_all()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        await trio.lowlevel.checkpoint()
        await self._wait()
        if (event := self._take()) is None:
            raise StopAsyncIteration
        return event

    async def _wait(self) -> None:
        while not self._events and not self._closed:
            await self._readers.park()

    def _take(self) -> Event | None:
        if self._dropped:
            dropped, self._dropped = self._dropped, 0
            return EventsDropped(count=dropped)
        return self._events.popleft() if self._events else None


class Broadcast:
    def __init__(self) -> None:
        # Weak, so that a stream which its reader has dropped costs nothing.
        self._streams: weakref.WeakValueDictionary[int, EventStream] = weakref.WeakValueDictionary()
        self._closed = False
        self.has_debug_readers = False  # now, or once
        self.on_close: list[Callable[[], None]] = []  # for what ends when the events do
        self.listeners: list[Callable[[Event], None]] = []  # called at once, and must not raise

    def subscribe(self, level: Level) -> EventStream:
        stream = EventStream(level)
        self.has_debug_readers |= level == "debug"
        self._streams[id(stream)] = stream
        if self._closed:
            stream.close()
        return stream

    def publish(self, event: Event) -> None:
        for stream in self._streams.values():
            stream._put(event)
        for listener in self.listeners:
            listener(event)

    def close(self) -> None:
        self._closed = True
        for stream in self._streams.values():
            stream.close()
        while self.on_close:
            self.on_close.pop()()
