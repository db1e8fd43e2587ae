"""Locks on files, between tasks and processes."""

from mcpsup.platform.posix.locks import locked

__all__ = ["locked"]
