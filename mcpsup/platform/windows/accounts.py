"""The account that mcpsup runs as, and what belongs to it alone."""

import stat
import sys
from pathlib import Path

from mcpsup.platform.windows import security

assert sys.platform == "win32"


def own_uid() -> int:
    return _number(security.own_account())


def uid_of(pid: int) -> int:
    """Raises OSError if the process has ended, or is closed to us."""
    return _number(security.account_of(pid))


def is_private(folder: Path) -> bool:
    try:
        status = folder.lstat()
        is_link = status.st_reparse_tag == stat.IO_REPARSE_TAG_MOUNT_POINT  # a junction
        return stat.S_ISDIR(status.st_mode) and not is_link and security.is_private(folder)
    except OSError:
        return False


def _number(account: str) -> int:
    """A number that only this account has. SYSTEM's is 0, like root's."""
    return 0 if account == security.SYSTEM else int.from_bytes(account.encode())
