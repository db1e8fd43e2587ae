"""The process that mcpsup itself runs in: its system, its limits and its standard streams."""

import sys

if sys.platform == "win32":
    from mcpsup.platform.windows.own_process import (
        descriptor_limit,
        nonblocking_stdio,
        open_descriptors,
        prepare,
        write_stderr,
    )
else:
    from mcpsup.platform.posix.own_process import (
        descriptor_limit,
        nonblocking_stdio,
        open_descriptors,
        prepare,
        write_stderr,
    )
    from mcpsup.platform.posix.own_process import detach as detach

__all__ = [
    "descriptor_limit",
    "nonblocking_stdio",
    "open_descriptors",
    "prepare",
    "write_stderr",
]
