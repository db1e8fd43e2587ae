"""A small process that outlives us, to end our servers if we are killed."""

import sys

if sys.platform == "win32":
    from mcpsup.platform.windows.guardian import Guardian, NamedPipe, open_guardian
else:
    from mcpsup.platform.posix.guardian import Guardian, NamedPipe, open_guardian

__all__ = ["Guardian", "NamedPipe", "open_guardian"]
