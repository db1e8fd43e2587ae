"""The process that mcpsup itself runs in: its system, its limits and its standard streams."""

from mcpsup.platform.posix.own_process import (
    check_supported,
    descriptor_limit,
    detach,
    nonblocking_stdio,
    open_descriptors,
    prepare,
    write_stderr,
)

__all__ = [
    "check_supported",
    "descriptor_limit",
    "detach",
    "nonblocking_stdio",
    "open_descriptors",
    "prepare",
    "write_stderr",
]
