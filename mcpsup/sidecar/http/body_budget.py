"""Limits on unfinished HTTP bodies and WebSocket messages: their total size, and their rate."""

from typing import Final

import trio

from mcpsup.sidecar.http.errors import RequestRefused

SMALL_BODY: Final = 64 * 1024
LARGEST_BODIES: Final = 2
# A body must average this many bytes a second, and may fall this many seconds behind.
BODY_RATE: Final = 16 * 1024
BODY_WAIT: Final = 10


class BodyDeadline:
    """The time by which more of a body must have come.

    A burst earns no more than `BODY_WAIT`. Otherwise a client could send most of a large body at
    once, and then keep its room for an hour with a byte every few seconds.
    """

    def __init__(self) -> None:
        self._size = 0
        self._deadline = trio.current_time() + BODY_WAIT

    def after(self, size: int) -> float:
        """The deadline, now that `size` bytes have come in all."""
        earned, self._size = (size - self._size) / BODY_RATE, size
        self._deadline = min(self._deadline + earned, trio.current_time() + BODY_WAIT)
        return self._deadline


class BodyBudget:
    """Counts the bytes of the bodies that are still arriving, and refuses one that does not fit.

    A WebSocket message counts as a body, and all connections share one budget.

    Nothing waits for room, so half-read bodies cannot deadlock: one that is refused frees its bytes
    for the others, and the last one left always fits. Only bytes that have come are counted, so a
    client cannot take room by announcing a length. Small bodies are neither counted nor refused;
    the limit on connections bounds them.

    `limit` is the size of the largest allowed body, which a reload may change.
    """

    def __init__(self) -> None:
        self._held: dict[object, int] = {}
        self._total = 0

    def check(self, owner: object, size: int, limit: int) -> None:
        """Raise RequestRefused if there is no room now for the owner's body to grow to `size`."""
        others, capacity = self._total - self._held.get(owner, 0), LARGEST_BODIES * limit
        if size > SMALL_BODY and others + size > capacity:
            # 429, since a client may send even a write again after that, but not after a 503.
            raise RequestRefused(
                429,
                "the request was not run: with the other large requests that are arriving, it "
                f"would pass the limit of {capacity:,} bytes. Send it again shortly",
                {"retry-after": "1"},
            )

    def hold(self, owner: object, size: int, limit: int) -> None:
        """Count the owner's body as `size` bytes, or raise RequestRefused."""
        if size > SMALL_BODY:
            self.check(owner, size, limit)
            self._total += size - self._held.get(owner, 0)
            self._held[owner] = size

    def release(self, owner: object) -> None:
        self._total -= self._held.pop(owner, 0)
