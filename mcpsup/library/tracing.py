"""A supervisor's messages for its host: as a stream, or written to a recording."""

import contextlib
import weakref
from collections.abc import AsyncIterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final, Literal, Self

import attrs
import trio

from mcpsup.errors import Error
from mcpsup.nurseries import open_plain_nursery
from mcpsup.observe.streams import Closing
from mcpsup.protocol import codec
from mcpsup.text import count, printable

if TYPE_CHECKING:
    from mcpsup.observe.trace.buffer import TraceBuffer
    from mcpsup.observe.trace.recording import RecordingFile

_MESSAGE: Final = b',"message":'  # which is a line's last member


@attrs.frozen(kw_only=True)
class TraceLine:
    """One message between mcpsup and a server, with its secrets masked."""

    time: float
    server: str
    direction: Literal["sent", "received"]
    connection: int  # a message's id is unique only within one
    call: int | None = None  # as in the events
    size: int | None = None  # of the whole message, if `message` has only a "preview" of it
    dropped: int = 0  # lines that were lost before this one
    preamble: bool = False  # it stands for a handshake or listing from before the trace
    json: bytes = attrs.field(repr=False)  # the whole line, in which numbers have all their digits
    _message: dict[str, Any] = attrs.field(factory=dict, init=False, eq=False, repr=False)

    @property
    def message(self) -> dict[str, Any]:
        """The JSON-RPC message. It is parsed on first use, in the thread that uses it."""
        if not self._message:
            self._message.update(codec.decode(self.json.partition(_MESSAGE)[2][:-1]))
        return self._message


class TraceStream(Closing):
    """The messages from the moment it was opened. Iterate with `async for`.

    It keeps the newest 32 MiB. A reader that falls further behind loses the oldest lines, which the
    next one counts. It ends with the supervisor, or when closed, as `with` and `async with` do.
    """

    def __init__(self, buffer: "TraceBuffer") -> None:
        self._buffer = buffer
        # The collector may run in any thread, so it only leaves a mark, which the tap finds.
        weakref.finalize(self, setattr, buffer, "is_closed", True)

    def close(self) -> None:
        """Take no more lines. Those already here can still be read."""
        self._buffer.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> TraceLine:
        await trio.lowlevel.checkpoint()
        await self._wait()
        if (line := self._take()) is None:
            raise StopAsyncIteration
        return line

    @property
    def _closed(self) -> bool:
        return self._buffer.is_closed

    async def _wait(self) -> None:
        await self._buffer.until_lines()

    def _take(self) -> TraceLine | None:
        buffer = self._buffer
        while not (buffer.lines or buffer.is_empty):  # as after the supervisor's thread has ended
            buffer.advance()
        if not buffer.lines or not isinstance(pieces := buffer.lines.popleft(), list):
            return None
        line = b"".join(pieces)
        return TraceLine(**codec.decode(line[: line.index(_MESSAGE)] + b"}"), json=line)


@contextlib.asynccontextmanager
async def record(buffer: "TraceBuffer", path: Path, *, overwrite: bool) -> AsyncIterator[None]:
    """Write the buffer's lines during the block. Raises Error after it if any is missing."""
    from mcpsup.observe.trace.recording import RecordingFile

    errors: list[Error] = []
    with (
        contextlib.closing(buffer),
        contextlib.closing(RecordingFile(path, overwrite=overwrite)) as file,
    ):
        async with open_plain_nursery() as nursery:
            nursery.start_soon(_write, buffer, file, errors)
            with contextlib.closing(buffer):
                yield
    if errors:
        raise errors[0]
    if buffer.lost:
        lost = f"{printable(str(path))} lacks {count(buffer.lost, 'message')}"
        raise Error(f"{lost}, which came faster than they could be written. Record it again.")


async def _write(buffer: "TraceBuffer", file: "RecordingFile", errors: list[Error]) -> None:
    """Shielded, so that a block which fails still leaves all that led there."""
    with trio.CancelScope(shield=True):
        try:
            while not (buffer.is_closed and buffer.is_empty):
                await buffer.until_lines()
                await file.write([b"".join(x) for x in buffer.take_all() if isinstance(x, list)])
        except Error as error:
            errors.append(error)
            buffer.close()
