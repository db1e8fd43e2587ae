"""Finding the account at the other end of a loopback TCP connection.

Both ends of such a connection are sockets of this machine. The system's table names the process
that made the client's, and that process's token names its account.
"""

import sys
from typing import Final

import trio

from mcpsup.platform.windows import accounts, tcp_table

assert sys.platform == "win32"

_CONNECTED: Final = (5, 6, 7)  # ESTAB; FIN_WAIT1 and FIN_WAIT2, after a half-close
_CLOCK_TICK: Final = 0.02
_KERNEL: Final = 4  # the pid of sockets that the kernel opens for anyone, as for a network share


class PeerLookup:
    """Tells which user is connected to a listener."""

    def __init__(self, listener: trio.socket.SocketType) -> None:
        """Nothing needs to stay open."""

    def close(self) -> None:
        pass

    def uid(self, connection: trio.socket.SocketType) -> int | None:
        """The user id of the client of an accepted connection, or None if it is not certain."""
        import psutil

        try:
            ends = connection.getpeername(), connection.getsockname()
            client, own = ((tcp_table.plain(end[0].partition("%")[0]), end[1]) for end in ends)
            for peer in tcp_table.find(client, own):
                if peer.state in _CONNECTED and peer.pid > _KERNEL:
                    uid = accounts.uid_of(peer.pid)
                    # A socket can outlive its maker in a child, and the pid go to a new process.
                    started = psutil.Process(peer.pid).create_time()
                    if peer.made_at is None or started <= peer.made_at + _CLOCK_TICK:
                        return uid
        except (OSError, psutil.Error):
            pass
        return None
