"""Finding a server's descendants, and ending servers after mcpsup itself has been killed."""

from mcpsup.platform.posix.reaper import ProcessHandle, find_detached, is_alive

__all__ = ["ProcessHandle", "find_detached", "is_alive"]
