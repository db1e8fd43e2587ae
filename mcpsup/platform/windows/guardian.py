"""Ending our servers if we are killed. On Windows the kernel does that, by closing their jobs."""

import contextlib
import sys
from collections.abc import AsyncIterator, Callable
from pathlib import Path

from msgspec import Struct

assert sys.platform == "win32"


class NamedPipe(Struct, frozen=True):
    """Where a daemon's guardian would listen. A successor ends the daemon itself instead."""

    path: Path
    taken_path: Path
    on_taken: Callable[[], None]


class Guardian:
    """Needs no process and no list, since every server is in a job from its start."""

    def watch(self, entry: int | str) -> None:
        pass

    def forget(self, entry: int | str) -> None:
        pass

    async def ensure_started(self) -> None:
        pass


@contextlib.asynccontextmanager
async def open_guardian(named: NamedPipe | None = None) -> AsyncIterator[Guardian]:
    yield Guardian()
