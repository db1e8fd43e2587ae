"""A small process that outlives us, to end our servers if we are killed."""

from mcpsup.platform.posix.guardian import Guardian, NamedPipe, open_guardian

__all__ = ["Guardian", "NamedPipe", "open_guardian"]
