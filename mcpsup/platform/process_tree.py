"""A server's process with its group and, under `killMode: tree`, the descendants that left it."""

from mcpsup.platform.posix.process_tree import ProcessScanner, ProcessTree

__all__ = ["ProcessScanner", "ProcessTree"]
