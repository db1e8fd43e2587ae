"""Non-blocking reads and writes on file descriptors."""

import sys

if sys.platform == "win32":
    from mcpsup.platform.windows.pipes import (
        SOCKETS_ARE_DESCRIPTORS,
        Pipe,
        PipeWriter,
        close_end,
        drain_shared,
        has_hung_up,
        read_chunk,
        read_waiting,
        wait_readable,
    )
else:
    from mcpsup.platform.posix.pipes import (
        SOCKETS_ARE_DESCRIPTORS,
        Pipe,
        PipeWriter,
        close_end,
        drain_shared,
        has_hung_up,
        read_chunk,
        read_waiting,
        wait_readable,
    )
    from mcpsup.platform.posix.pipes import has_reader as has_reader
    from mcpsup.platform.posix.pipes import write_named as write_named

__all__ = [
    "SOCKETS_ARE_DESCRIPTORS",
    "Pipe",
    "PipeWriter",
    "close_end",
    "drain_shared",
    "has_hung_up",
    "read_chunk",
    "read_waiting",
    "wait_readable",
]
