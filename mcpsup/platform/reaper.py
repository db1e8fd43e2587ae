"""Finding a server's descendants, and ending servers after mcpsup itself has been killed."""

import sys

if sys.platform == "win32":
    from mcpsup.platform.windows.reaper import ProcessHandle, find_detached, is_alive
else:
    from mcpsup.platform.posix.reaper import ProcessHandle, find_detached, is_alive

__all__ = ["ProcessHandle", "find_detached", "is_alive"]
