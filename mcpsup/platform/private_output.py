"""Opening a file, pipe or device that a user has named, for output that others must not read."""

import sys

if sys.platform == "win32":
    from mcpsup.platform.windows.private_output import is_private, is_stdout, open_output, write_all
else:
    from mcpsup.platform.posix.private_output import is_private, is_stdout, open_output, write_all

__all__ = ["is_private", "is_stdout", "open_output", "write_all"]
