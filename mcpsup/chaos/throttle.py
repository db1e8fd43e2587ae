"""The faults `slow` and `slice`, which change how a server's output arrives but none of it."""

from typing import Final

import trio

_SLOW_PIECE: Final = 64
_SLOW_PAUSE: Final = 0.02


class Throttle:
    """Tells whoever passes a server's output on how much may go at once."""

    def __init__(self) -> None:
        self._fault: str | None = None

    async def inject(self, fault: str, seconds: float) -> None:
        self._fault = fault
        try:
            await trio.sleep(seconds)
        finally:
            self._fault = None

    async def next_size(self) -> int | None:
        """Wait until the next piece is due, and return its most bytes. None means all there is."""
        if self._fault == "slow":
            await trio.sleep(_SLOW_PAUSE)
            return _SLOW_PIECE
        if self._fault == "slice":
            await trio.lowlevel.checkpoint()
            return 1  # which cuts every character, line end and frame wherever it can be cut
        return None

    async def take(self, waiting: bytearray) -> bytes:
        """Remove the next piece from `waiting`, once it is due."""
        size = await self.next_size()
        piece = bytes(waiting[:size])
        del waiting[:size]
        return piece
