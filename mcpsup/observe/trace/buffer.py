"""What one watcher has yet to read: copies of messages, and the trace lines that are made of them.

A call's path only appends a copy. Masking and formatting are done for the reader, in its task.
"""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Final, Literal

import trio
from msgspec import Struct

from mcpsup.observe.trace import masking
from mcpsup.observe.trace.masking import SLICE, Pieces, Secrets, Work
from mcpsup.protocol import codec
from mcpsup.protocol.codec import Json

CAPACITY: Final = 32 * 2**20  # bytes, besides those of the largest message
MAX_WHOLE: Final = 200 * 2**20  # a larger message would not fit on a line of the control socket
_MAX_PREVIEW: Final = 2**20
_MAX_NAME: Final = 1024  # of the id and the method beside a preview
_OVERHEAD: Final = 400  # bytes that a copy takes besides its message

Direction = Literal["sent", "received"]


class Head(Struct, omit_defaults=True, gc=False):
    """The members of a trace line, other than its message."""

    time: float
    server: str
    direction: Direction
    connection: int
    call: int | None = None
    size: int | None = None
    dropped: int = 0
    preamble: bool = False


class Copy(Struct, gc=False):
    """One message, or the start of one, that is not masked yet."""

    head: Head
    data: bytes
    id: int | str | None
    method: str | None
    secrets: tuple[Secrets, ...]


class Note(Struct, frozen=True):
    """What became of a request or a connection, where no message says so."""

    data: bytes  # a JSON object, without secrets


class TraceBuffer:
    """Holds the newest copies, up to `CAPACITY`, and counts the older ones that it lets go."""

    def __init__(self, max_bytes: int | None, *, takes_notes: bool) -> None:
        self.takes_notes = takes_notes
        self.is_closed = False
        self.lost = 0  # copies, in all
        self.on_close: Callable[[], None] | None = None
        self.lines: deque[Pieces | Note] = deque()  # ready to be read
        self._max_whole = min(max_bytes or MAX_WHOLE, MAX_WHOLE)
        self._preview_size = min(self._max_whole, _MAX_PREVIEW)
        self._preambles: deque[Iterator[Copy]] = deque()  # go first, and are never dropped
        self._copies: deque[Copy | Note] = deque()
        self._size = 0
        self._largest: Copy | Note | None = None
        self._reported = 0  # of the lost ones
        self._work: Work[None] | None = None
        self._readers = trio.lowlevel.ParkingLot()

    def put(self, head: Head, data: bytes, message: Json, secrets: tuple[Secrets, ...]) -> None:
        """`data` is the encoded `message`."""
        self._append(self.copy(head, data, message, secrets))

    def copy(self, head: Head, data: bytes, message: Json, secrets: tuple[Secrets, ...]) -> Copy:
        """Of a message that is cut, enough more is kept to find a secret that the cut divides."""
        if len(data) > self._max_whole:
            head.size = len(data)
            data = data[: self._preview_size + masking.reach(secrets)]
        return Copy(head, data, message.get("id"), message.get("method"), secrets)

    def put_note(self, note: Json) -> None:
        if self.takes_notes:
            self._append(Note(codec.encode(note)))

    def put_preamble(self, copies: Iterator[Copy]) -> None:
        self._preambles.append(copies)
        self._readers.unpark_all()

    def close(self) -> None:
        """Take no more. What is here can still be read."""
        on_close, self.on_close = self.on_close, None
        if on_close is not None:
            on_close()
        self.is_closed = True
        self._readers.unpark_all()

    @property
    def is_empty(self) -> bool:
        return not (self.lines or self._work or self._preambles or self._copies)

    @property
    def is_pressed(self) -> bool:
        """Whether a pause in reading might lose lines."""
        return self.is_closed or self._size > CAPACITY // 8

    async def until_filled(self) -> None:
        """Or until it is closed."""
        while self.is_empty and not self.is_closed:
            await self._readers.park()

    async def until_lines(self) -> None:
        """Until there are `lines`, or will be no more. A cancellation loses none."""
        while not self.lines:
            await self.until_filled()
            if self.is_empty:
                return
            self.advance()
            if not self.lines:
                await trio.lowlevel.checkpoint()

    def take_all(self) -> deque[Pieces | Note]:
        lines, self.lines = self.lines, deque()
        return lines

    def advance(self) -> None:
        """Do one slice of the work that makes `lines`."""
        if self._work is None and not self.lines:
            self._work = self._format(self._next_batch())
        if self._work is not None and next(self._work, True):
            self._work = None

    def _append(self, copy: Copy | Note) -> None:
        self._copies.append(copy)
        self._size += len(copy.data) + _OVERHEAD
        if self._largest is None or len(copy.data) >= len(self._largest.data):
            self._largest = copy
        while self._size > CAPACITY + (len(self._largest.data) if self._largest else 0):
            self.lost += isinstance(self._pop(), Copy)
        if self._readers:
            self._readers.unpark_all()

    def _pop(self) -> Copy | Note:
        copy = self._copies.popleft()
        self._size -= len(copy.data) + _OVERHEAD
        if copy is self._largest:
            self._largest = None
        return copy

    def _next_batch(self) -> list[Copy | Note]:
        """One large copy, or as many small ones as make a slice."""
        while self._preambles:
            if (first := next(self._preambles[0], None)) is not None:
                return [first]
            self._preambles.popleft()
        batch: list[Copy | Note] = []
        room = SLICE
        while self._copies and (not batch or len(self._copies[0].data) <= room):
            batch.append(copy := self._pop())
            room -= len(copy.data)
            if self.lost > self._reported and isinstance(copy, Copy):
                copy.head.dropped, self._reported = self.lost - self._reported, self.lost
        return batch

    def _format(self, batch: list[Copy | Note]) -> Work[None]:
        suspects = yield from _with_secrets(batch)
        for copy in batch:
            if isinstance(copy, Note):
                self.lines.append(copy)
                continue
            message: Pieces = [copy.data]
            if copy.head.size is None and copy.secrets in suspects:
                message = yield from masking.mask_json(copy.data, copy.secrets)
                if sum(map(len, message)) > MAX_WHOLE:  # masks can be longer than what they replace
                    copy.head.size = len(copy.data)
            if copy.head.size is not None:
                message = [(yield from self._preview(copy))]
            self.lines.append([codec.encode(copy.head)[:-1], b',"message":', *message, b"}"])

    def _preview(self, copy: Copy) -> Work[bytes]:
        preview = yield from masking.mask_start(copy.data, self._preview_size, copy.secrets)
        members = {"jsonrpc": "2.0", "id": copy.id, "method": copy.method}
        envelope = codec.encode(
            {
                name: value[:_MAX_NAME] if isinstance(value, str) else value
                for name, value in members.items()
                if value is not None
            }
        )
        masked = b"".join((yield from masking.mask_json(envelope, copy.secrets)))
        return b'%b,"preview":%b}' % (masked[:-1], codec.encode(preview))


def _with_secrets(batch: list[Copy | Note]) -> Work[set[tuple[Secrets, ...]]]:
    """The secrets that may be in these. One search of many short messages saves many searches."""
    groups: dict[tuple[Secrets, ...], list[bytes]] = {}
    for copy in batch:
        if isinstance(copy, Copy) and copy.secrets and copy.head.size is None:
            groups.setdefault(copy.secrets, []).append(copy.data)
    suspects = set()
    for secrets, texts in groups.items():
        if len(texts) == 1 or (yield from masking.find(b" ".join(texts), secrets)):
            suspects.add(secrets)
    return suspects
