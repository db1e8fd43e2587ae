"""Cutting a byte stream into lines, in linear time and bounded memory."""

from typing import Final

import attrs

EDGE: Final = 1024


@attrs.frozen
class Oversized:
    """What is kept of a line past the limit: its two ends, where an id can be found."""

    head: bytes
    tail: bytes
    limit: int


class LineSplitter:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._line = bytearray()
        self._head: bytes | None = None  # set while the rest of a long line is thrown away

    def feed(self, chunk: bytes) -> list[bytes | Oversized]:
        """The lines that `chunk` completes, without their line ends and without blank ones."""
        end = chunk.find(b"\n")
        is_one_line = 0 < end == len(chunk) - 1 and end <= self._limit and chunk.endswith(b"}\n")
        if is_one_line and not self._line:  # the usual case, which ends in a brace
            return [chunk[:end]]
        *ends, rest = chunk.split(b"\n") if end >= 0 else [chunk]
        # Blank lines go in bulk, so that a flood of them costs little. The first is not whole yet.
        ends[1:] = filter(bytes.strip, ends[1:])
        lines = [line for end in ends if (line := self._complete(end))]
        self._line += rest
        # One byte of slack, for the CR of a CRLF that the chunk has cut in two.
        if self._head is None and len(self._line) > self._limit + 1:
            self._head = bytes(self._line[:EDGE])
        if self._head is not None:
            del self._line[:-EDGE]
        return lines

    def finish(self) -> list[bytes | Oversized]:
        """The last line, if the stream ended without a line break."""
        return self.feed(b"\n")

    def _complete(self, end: bytes) -> bytes | Oversized:
        line = b"".join((self._line, end)).removesuffix(b"\r")
        head, self._head = self._head, None
        self._line.clear()
        if head is not None or len(line) > self._limit:
            return Oversized(head or line[:EDGE], line[-EDGE:], self._limit)
        return b"" if line.isspace() else line
