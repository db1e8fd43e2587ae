"""The account that mcpsup runs as, and what belongs to it alone."""

import sys

if sys.platform == "win32":
    from mcpsup.platform.windows.accounts import is_private, own_uid
else:
    from mcpsup.platform.posix.accounts import is_private, own_uid

__all__ = ["is_private", "own_uid"]
