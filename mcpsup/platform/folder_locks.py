"""Locks by which the processes that use a folder keep the others from deleting it."""

from mcpsup.platform.posix.folder_locks import alone, use

__all__ = ["alone", "use"]
