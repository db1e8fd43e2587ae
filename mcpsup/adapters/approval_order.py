"""A graph node's calls reach `approve` one by one, in the order made, and then run side by side.

A node ends at its first `interrupt`. In any other order, a later call's question could end it
before an earlier call has used its answer.
"""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextvars import ContextVar
from typing import Final

from mcpsup.library.bridge.thread import settle

_lock: Final = threading.Lock()
# For each node that is running: done once its latest call is past `approve`.
_latest: Final[dict[str, Future[None]]] = {}
# The futures of the call before the current one, and of the current one.
_place: Final[ContextVar[tuple[Future[None] | None, Future[None]] | None]] = ContextVar(
    "place", default=None
)


@contextlib.contextmanager
def queued(node: str | None) -> Iterator[None]:
    """Around a whole call, since LangChain's callbacks can delay its start and its interrupt."""
    if node is None:
        yield
        return
    own = Future[None]()
    own.set_running_or_notify_cancel()  # so that no waiter can cancel it
    with _lock:
        earlier, _latest[node] = _latest.get(node), own
    own.add_done_callback(lambda _: _forget(node, own))
    token = _place.set((earlier, own))
    try:
        yield
    finally:
        _place.reset(token)
        if earlier is None:
            settle(own)
        else:  # a call that has failed early lets none overtake the one before it
            earlier.add_done_callback(lambda _: settle(own))


async def wait() -> Callable[[], None] | None:
    """Wait for the calls before this one. Returns the function that lets the next one go on."""
    if (place := _place.get()) is None:
        return None
    earlier, own = place
    if earlier is not None:
        await asyncio.wrap_future(earlier)
    return lambda: settle(own)


def _forget(node: str, own: Future[None]) -> None:
    with _lock:
        if _latest.get(node) is own:
            del _latest[node]
