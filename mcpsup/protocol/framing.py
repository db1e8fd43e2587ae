"""Cutting a byte stream into lines, in linear time and bounded memory."""

from typing import Final

from msgspec import Struct

EDGE: Final = 1024
_MAX_PIECES: Final = 1024


class Oversized(Struct, frozen=True):
    """What is kept of a line past the limit: its two ends, where an id can be found."""

    head: bytes
    tail: bytes
    limit: int


class LineSplitter:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._pieces: list[bytes] = []  # of the unfinished line; joined only once
        self._size = 0
        self._head: bytes | None = None  # set while the rest of a long line is thrown away

    def feed(self, chunk: bytes) -> list[bytes | Oversized]:
        """The lines that `chunk` completes, without their line ends and without blank ones."""
        if (end := chunk.find(b"\n")) < 0:
            self._keep(chunk)
            return []
        if not self._pieces and end + 1 == len(chunk) <= self._limit and chunk.endswith(b"}\n"):
            return [chunk[:end]]  # as nearly always, one whole message
        lines = [self._complete(memoryview(chunk)[:end])]
        if end + 1 < len(chunk):
            *whole, rest = chunk[end + 1 :].split(b"\n")
            # Blank lines go in bulk, so that a flood of them costs little.
            lines += map(self._complete, filter(bytes.strip, whole))
            self._keep(rest)
        return lines if lines[0] else lines[1:]

    def finish(self) -> list[bytes | Oversized]:
        """The last line, if the stream ended without a line break."""
        return self.feed(b"\n")

    def _keep(self, piece: bytes) -> None:
        self._pieces.append(piece)
        self._size += len(piece)
        # One byte of slack, for the CR of a CRLF that a chunk has cut in two.
        if self._size > self._limit + 1:
            line = b"".join(self._pieces)
            self._head, self._pieces = self._head or line[:EDGE], [line[-EDGE:]]
        elif len(self._pieces) > _MAX_PIECES + self._size // 1024:  # a trickle of single bytes
            self._pieces = [b"".join(self._pieces)]

    def _complete(self, end: bytes | memoryview) -> bytes | Oversized:
        line = b"".join([*self._pieces, end]).removesuffix(b"\r")
        head, self._head, self._pieces, self._size = self._head, None, [], 0
        if head is not None or len(line) > self._limit:
            return Oversized(head or line[:EDGE], line[-EDGE:], self._limit)
        return b"" if line.isspace() else line
