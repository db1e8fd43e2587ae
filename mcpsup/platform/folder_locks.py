"""Locks by which the processes that use a folder keep the others from deleting it."""

import sys

if sys.platform == "win32":
    from mcpsup.platform.windows.folder_locks import alone, use
else:
    from mcpsup.platform.posix.folder_locks import alone, use

__all__ = ["alone", "use"]
