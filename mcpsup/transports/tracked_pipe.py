"""Sending messages down a pipe, with proof of which ones were read."""

from collections import deque
from typing import Final

from mcpsup.platform.pipes import Pipe, PipeWriter, drain_shared
from mcpsup.protocol import codec
from mcpsup.protocol.codec import Json

# In place of a call that was taken back. It is shorter than any, and its answer is dropped.
_FILLER: Final = b'{"jsonrpc":"2.0","id":0,"method":"ping"}'


class TrackedPipe:
    """Messages into a pipe of which we keep the read end too, and so know what was read.

    Whatever is still in it at the end was never read, and we take it back, so that not even a
    surviving child can read it later. That is the proof that lets a write be sent again.
    """

    def __init__(self, pipe: Pipe) -> None:
        self._pipe = pipe
        self.writer = PipeWriter(pipe.writing)
        self._line_starts: deque[int] = deque(maxlen=1024)  # of the latest messages
        self._has_ended = False

    def send(self, message: Json) -> int:
        self._line_starts.append(self.writer.accepted)
        self.writer.write(codec.encode_line(message))
        # A message is whole at its closing brace, with or without the line break.
        return self.writer.accepted - 1

    def was_read(self, receipt: int) -> bool:
        unread = self._pipe.taken_back if self._has_ended else self._pipe.unread()
        return receipt <= self.writer.written - unread

    def take_back_line(self, receipt: int) -> bool:
        """Blank out one message, if none of it has been read. Other receipts stay as they are."""
        if self._has_ended or not self.writer.open or self.was_read(receipt):
            return False
        if (data := drain_shared(self._pipe.reading)) is None:
            return False
        consumed, is_blanked = self.writer.written - len(data), False

        def blank(unread: bytearray) -> None:
            nonlocal is_blanked
            end = receipt - consumed
            start = unread.rfind(b"\n", 0, max(end, 0)) + 1
            is_blanked = end > 0 and (start > 0 or consumed in self._line_starts)
            if is_blanked:
                unread[start:end] = _FILLER.ljust(end - start)

        self.writer.put_back(data, blank)
        return is_blanked

    def take_back(self) -> None:
        self.writer.abandon()
        self._line_starts.clear()  # an ended worker is freed only by a full collection
        self._pipe.take_back()
        self._has_ended = True

    async def settled(self) -> None:
        """Wait for the proof, once the reader has ended. Until then, more may count as read."""
        await self._pipe.settled()
