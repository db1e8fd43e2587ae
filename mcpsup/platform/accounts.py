"""The account that mcpsup runs as, and what belongs to it alone."""

from mcpsup.platform.posix.accounts import is_private, own_uid

__all__ = ["is_private", "own_uid"]
