"""Lines for a file, written by a thread so that a slow or full disk holds up nobody."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Final

import trio

from mcpsup.platform import private_files

MAX_UNWRITTEN: Final = 16 * 2**20
_LAST_WRITES: Final = 5


class Appender:
    """Appends lines to a file in batches. Lines that cannot be written are dropped and counted.

    The file is opened anew for each batch, so it may be moved away or deleted at any time.
    """

    def __init__(
        self,
        path: Path,
        on_trouble: Callable[[str], None],
        gap: Callable[[int], bytes],
        rotate_at: int | None = None,
    ) -> None:
        """`gap` makes the line that is written in place of a number of lost ones."""
        self._path = path
        self._on_trouble = on_trouble
        self._gap = gap
        self._rotate_at = rotate_at
        self._unwritten = bytearray()
        self._lost = 0
        self._troubled = False
        self._wanted = trio.Event()
        self._closed = False
        self._scope = trio.CancelScope(shield=True)

    def append(self, line: bytes) -> None:
        if len(self._unwritten) > MAX_UNWRITTEN:
            self._lose(1, "the disk does not keep up")
        else:
            self._unwritten += line + b"\n"
            self._wanted.set()

    def close(self) -> None:
        """`run` returns when the rest is written, or the disk has had its time."""
        self._closed = True
        self._wanted.set()
        self._scope.deadline = trio.current_time() + _LAST_WRITES

    async def run(self) -> None:
        alone = trio.CapacityLimiter(1)
        with self._scope:
            await self._flush(alone)  # with nothing yet, so that a bad path is reported at once
            while not self._closed:
                await self._wanted.wait()
                await self._flush(alone)
            if self._unwritten or self._lost:
                await self._flush(alone)

    async def _flush(self, limiter: trio.CapacityLimiter) -> None:
        batch, self._unwritten = bytes(self._unwritten), bytearray()
        self._wanted, lost = trio.Event(), self._lost
        data = self._gap(lost) + b"\n" + batch if lost else batch
        try:
            await trio.to_thread.run_sync(
                self._write, data, abandon_on_cancel=True, limiter=limiter
            )
        except (OSError, RuntimeError) as error:  # no room, or no thread
            self._lose(batch.count(b"\n"), getattr(error, "strerror", None) or str(error))
        else:
            self._lost -= lost
            self._troubled = self._lost > 0

    def _lose(self, lines: int, reason: str) -> None:
        self._lost += lines
        if not self._troubled:
            self._troubled = True
            self._on_trouble(f"{self._path} cannot be written, and lines are being lost: {reason}")

    def _write(self, data: bytes) -> None:
        with private_files.open_to_append(self._path) as file:
            size = os.fstat(file.fileno()).st_size
            if size and data:
                file.seek(size - 1)
                if file.read(1) != b"\n":  # a full disk has torn the last line
                    data = b"\n" + data
            unwritten = memoryview(data)
            while unwritten:
                unwritten = unwritten[file.write(unwritten) :]
        if self._rotate_at is not None and size + len(data) > self._rotate_at:
            private_files.move_if_free(self._path, Path(f"{self._path}.1"))
