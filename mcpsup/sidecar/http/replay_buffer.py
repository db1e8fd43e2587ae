"""The events that are kept for clients who resume a stream, with limits on their size and age."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Final

import attrs
import trio

from mcpsup.sidecar.http.timeouts import Timeouts

MAX_KEPT_FOR_A_SESSION: Final = 16 * 2**20
MAX_KEPT_IN_TOTAL: Final = 64 * 2**20
KEPT_FOR: Final = 300
OVERHEAD: Final = 1024  # the bytes of memory that an event takes beside its text


@attrs.define(eq=False)
class KeptEvent:
    number: int
    fields: bytes  # the lines that come before its data
    data: bytes
    is_notification: bool
    on_discard: Callable[["KeptEvent"], None]

    @property
    def size(self) -> int:
        return len(self.data) + OVERHEAD


class Quota:
    """The events that count against one limit, in the order in which they make way.

    An event is *awaited* if it is an answer or a question, and its stream is known to be cut. The
    others have most likely arrived or matter less, so they go first.
    """

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._size = 0
        self._spare = OrderedDict[KeptEvent, None]()
        self._awaited = OrderedDict[KeptEvent, None]()

    def add(self, event: KeptEvent, *, is_awaited: bool) -> None:
        self.remove(event)
        (self._awaited if is_awaited else self._spare)[event] = None
        self._size += event.size

    def remove(self, event: KeptEvent) -> None:
        for events in (self._spare, self._awaited):
            if event in events:
                del events[event]
                self._size -= event.size

    def excess(self) -> KeptEvent | None:
        """The next event to discard, if there are too many."""
        return next(iter(self._spare or self._awaited)) if self._size > self.limit else None


class ReplayBuffer:
    """Decides how long each event is kept. All sessions share one, and each has a `Quota` in it."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self._total = Quota(MAX_KEPT_IN_TOTAL)
        self._expiry = Timeouts(KEPT_FOR, nursery)
        self._kept: dict[KeptEvent, tuple[Quota, Callable[[], None]]] = {}

    def new_quota(self) -> Quota:
        return Quota(MAX_KEPT_FOR_A_SESSION)

    def keep(self, event: KeptEvent, quota: Quota, *, is_awaited: bool) -> None:
        """Its `on_discard` is called when it leaves, which may be at once."""
        if event.size > quota.limit:
            event.on_discard(event)
            return
        self._kept[event] = quota, (expire := lambda: self.discard(event))
        self._expiry.start(expire)
        self.rank(event, is_awaited=is_awaited)
        while excess := quota.excess() or self._total.excess():
            self.discard(excess)

    def rank(self, event: KeptEvent, *, is_awaited: bool) -> None:
        for quota in (self._kept[event][0], self._total):
            quota.add(event, is_awaited=is_awaited)

    def discard(self, event: KeptEvent) -> None:
        if kept := self._kept.pop(event, None):
            quota, expire = kept
            self._expiry.stop(expire)
            quota.remove(event)
            self._total.remove(event)
            event.on_discard(event)
