"""A child process that leads its own group."""

import sys

if sys.platform == "win32":
    from mcpsup.platform.windows.process import Process
else:
    from mcpsup.platform.posix.process import Process
    from mcpsup.platform.posix.process import run_detaching as run_detaching

__all__ = ["Process"]
