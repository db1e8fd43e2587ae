"""When a file was last changed."""

import os
import sys


def changed_at(status: os.stat_result) -> float:
    """On Windows, `st_ctime` is when it was created. A copy is new, with its source's `mtime`."""
    return max(status.st_ctime, status.st_mtime) if sys.platform == "win32" else status.st_ctime
