"""Non-blocking reads and writes on file descriptors."""

from mcpsup.platform.posix.pipes import (
    Pipe,
    PipeWriter,
    drain_shared,
    has_hung_up,
    has_reader,
    read_chunk,
    read_waiting,
    unread,
    write_named,
)

__all__ = [
    "Pipe",
    "PipeWriter",
    "drain_shared",
    "has_hung_up",
    "has_reader",
    "read_chunk",
    "read_waiting",
    "unread",
    "write_named",
]
