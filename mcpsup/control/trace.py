"""The control command `trace`, which sends each trace line as an item.

With `"notes": true` there are also `{"note": …}` lines: `watching` first, and then `open`,
`unanswered` and `ended`, which say what no message does. `mcpsup trace` shows them. The last is
`finished`, without which a watcher cannot know that it has missed nothing at the end.
"""

import contextlib
import math
from collections.abc import Iterator
from typing import Final

import trio

from mcpsup.control.sockets import Channel
from mcpsup.errors import ConfigError
from mcpsup.observe.trace.buffer import Note, TraceBuffer
from mcpsup.observe.trace.masking import Pieces
from mcpsup.protocol.codec import Json, as_list, as_scalar
from mcpsup.routing.gateway import Gateway

_GATHER: Final = 0.02  # seconds for which lines pile up, so that a call does not pay for a write
_LAST_LINES: Final = 2  # seconds for what is left at the end
_STALLED: Final = 1  # after this long without reading, a watcher does not get those
_TURN: Final = 0.002  # seconds of work on a large message, after which calls get as long
_CHUNK: Final = 2**18


async def trace(gateway: Gateway, request: Json, channel: Channel) -> None:
    """Until it is cancelled. A watcher that still reads then gets the lines that are left."""
    servers = [as_scalar(one) for one in as_list(request.get("servers"))]
    max_bytes = request.get("max_bytes")
    is_list = isinstance(request.get("servers"), list | None)
    if not is_list or not all(isinstance(one, str) for one in servers):
        raise ConfigError('"servers" must be a list of names')
    if max_bytes is not None and (type(max_bytes) is not int or max_bytes < 1):
        raise ConfigError('"max_bytes" must be a whole number above zero, or null')
    buffer = gateway.tracer.watch(
        servers,
        with_preamble=bool(request.get("preamble")),
        max_bytes=max_bytes,
        with_notes=bool(request.get("notes")),
    )
    sender = _Sender(buffer, channel.stream)
    with contextlib.closing(buffer):
        if buffer.takes_notes:
            await channel.send({"note": {"event": "watching"}})
        async with trio.open_nursery() as nursery:
            nursery.start_soon(sender.run)
            try:
                await sender.ended.wait()
            finally:
                buffer.close()
                sender.hurry()


class _Sender:
    """Writes a buffer's lines. It is shielded, since a cancellation would tear one."""

    def __init__(self, buffer: TraceBuffer, stream: trio.abc.SendStream) -> None:
        self.ended = trio.Event()
        self._buffer = buffer
        self._stream = stream
        self._scope = trio.CancelScope(shield=True)
        self._writing_since: float | None = None
        self._end = math.inf

    def hurry(self) -> None:
        self._end = trio.current_time() + _LAST_LINES
        self._set_deadline()

    async def run(self) -> None:
        buffer = self._buffer
        with self._scope, contextlib.suppress(trio.BrokenResourceError):
            while not (buffer.is_closed and buffer.is_empty):
                if buffer.is_empty:
                    await buffer.until_filled()
                    await trio.sleep(_GATHER)
                await self._make_lines()
                await self._write(_take_all(buffer))
            if buffer.takes_notes:
                await self._write([b'{"note":{"event":"finished"}}\n'])
        self.ended.set()

    async def _make_lines(self) -> None:
        """A mere checkpoint would put one slice of work before each write of a large answer."""
        buffer, began = self._buffer, trio.current_time()
        while not (buffer.lines or buffer.is_empty):
            buffer.advance()
            if buffer.lines:
                return
            if (took := trio.current_time() - began) < _TURN or buffer.is_pressed:
                await trio.lowlevel.checkpoint()
            else:
                await trio.sleep(min(took, 5 * _TURN))
                began = trio.current_time()

    async def _write(self, pieces: Pieces) -> None:
        for chunk in _chunks(pieces):
            self._writing_since = trio.current_time()
            self._set_deadline()
            await self._stream.send_all(chunk)
        self._writing_since = None
        self._set_deadline()

    def _set_deadline(self) -> None:
        if self._end < math.inf:
            since = math.inf if self._writing_since is None else self._writing_since
            self._scope.deadline = min(self._end, since + _STALLED)


def _take_all(buffer: TraceBuffer) -> Pieces:
    pieces: Pieces = []
    for line in buffer.take_all():
        pieces += (b'{"note":', line.data) if isinstance(line, Note) else (b'{"item":', *line)
        pieces.append(b"}\n")
    return pieces


def _chunks(pieces: Pieces) -> Iterator[bytes | bytearray]:
    """Joining a large message at once would hold up the calls of others."""
    if sum(map(len, pieces)) <= _CHUNK:
        yield b"".join(pieces)
        return
    chunk = bytearray()
    for piece in pieces:
        for start in range(0, len(piece), _CHUNK):
            chunk += memoryview(piece)[start : start + _CHUNK]
            if len(chunk) >= _CHUNK:
                yield chunk
                chunk = bytearray()
    yield chunk
