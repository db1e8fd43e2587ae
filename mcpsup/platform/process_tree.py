"""A server's process with its group and, under `killMode: tree`, the descendants that left it."""

import sys

if sys.platform == "win32":
    from mcpsup.platform.windows.process_tree import ProcessScanner, ProcessTree
else:
    from mcpsup.platform.posix.process_tree import ProcessScanner, ProcessTree

__all__ = ["ProcessScanner", "ProcessTree"]
