"""Locks on files, between tasks and processes."""

import sys

if sys.platform == "win32":
    from mcpsup.platform.windows.locks import locked
else:
    from mcpsup.platform.posix.locks import locked

__all__ = ["locked"]
