"""The account that mcpsup runs as, and what belongs to it alone."""

import os
import stat
import sys
from pathlib import Path

assert sys.platform != "win32"


def own_uid() -> int:
    return os.geteuid()


def is_private(folder: Path) -> bool:
    try:
        status = folder.lstat()
    except OSError:
        return False
    return stat.S_ISDIR(status.st_mode) and status.st_uid == own_uid() and not status.st_mode & 0o77
