"""Finding the account at the other end of a loopback TCP connection."""

import sys

if sys.platform == "win32":
    from mcpsup.platform.windows.peers import PeerLookup
else:
    from mcpsup.platform.posix.peers import PeerLookup

__all__ = ["PeerLookup"]
