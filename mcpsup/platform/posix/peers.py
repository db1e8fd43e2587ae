"""Finding the account at the other end of a loopback TCP connection. Only Linux can say.

Both ends of such a connection are sockets of this machine. The kernel's sock_diag interface finds
the client's by its addresses and ports, in a hash table, and names the user who created it.
"""

import contextlib
import errno
import os
import socket
import struct
import sys
from pathlib import Path
from typing import Any, Final, NamedTuple

import trio

assert sys.platform != "win32"

# From linux/netlink.h, sock_diag.h, inet_diag.h and tcp_states.h.
_NETLINK_SOCK_DIAG: Final = 4
_SOCK_DIAG_BY_FAMILY: Final = 20
_NLM_F_REQUEST: Final = 1
_ALL_STATES: Final = 2**32 - 1
_NO_COOKIE: Final = b"\xff" * 8
_LOOPBACK_INTERFACE: Final = 1  # finds a socket that is bound to it, and one that is bound to none
_CONNECTED: Final = (1, 4, 5)  # ESTABLISHED; FIN_WAIT1 and FIN_WAIT2, after a half-close
_HEADER: Final = struct.Struct("=IHHII")  # nlmsghdr
_REQUEST: Final = struct.Struct("=BBxxI4s16s16sI8s")  # inet_diag_req_v2
_REPLY: Final = struct.Struct("=xB2x48x12xII")  # of inet_diag_msg: state, uid and inode


class _Socket(NamedTuple):
    """What the kernel says of one socket."""

    state: int
    uid: int
    inode: int


class PeerLookup:
    """Tells which user is connected to a listener. Raises OSError if this system cannot."""

    def __init__(self, listener: trio.socket.SocketType) -> None:
        self._sequence = 0
        self._netlink: socket.socket = _open_netlink()
        try:
            self._unmapped_uid = unmapped_uid()
            # A sandbox may offer netlink and still not answer, so try it on a socket of our own.
            address = listener.getsockname()
            own = self._find(listener.family, address, (address[0], 0))
            if own.uid != os.geteuid() or own.uid == self._unmapped_uid:
                raise OSError("mcpsup's own user cannot be told from others")
        except OSError:
            self.close()
            raise

    def close(self) -> None:
        self._netlink.close()

    def uid(self, connection: trio.socket.SocketType) -> int | None:
        """The user id of the client of an accepted connection, or None if it is not certain."""
        return peer.uid if (peer := self.client(connection)) else None

    def client(self, connection: trio.socket.SocketType) -> _Socket | None:
        try:
            peer = self._find(connection.family, connection.getpeername(), connection.getsockname())
            # This fails after a reset, when the addresses may already be another connection's.
            connection.getpeername()
        except OSError:
            return None
        # A socket that its owner has closed has no inode, and may be reported as root's. In place
        # of one that is gone, the kernel reports any listener on the same port.
        is_open = peer.state in _CONNECTED and peer.inode != 0
        return peer if is_open and peer.uid != self._unmapped_uid else None

    def _find(self, family: int, local: Any, remote: Any) -> _Socket:
        ports = struct.pack("!HH", local[1], remote[1])
        hosts = (socket.inet_pton(family, address[0]) for address in (local, remote))
        request = _REQUEST.pack(
            family, socket.IPPROTO_TCP, _ALL_STATES, ports, *hosts, _LOOPBACK_INTERFACE, _NO_COOKIE
        )
        self._sequence = (self._sequence + 1) % 2**32
        size = _HEADER.size + len(request)
        header = _HEADER.pack(size, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, self._sequence, 0)
        self._netlink.send(header + request)
        while True:  # the kernel answers within `send`, so this never waits
            reply, (sender, _) = self._netlink.recvfrom(8192)
            if sender == 0 and _HEADER.unpack_from(reply)[3] == self._sequence:
                break
        if _HEADER.unpack_from(reply)[1] != _SOCK_DIAG_BY_FAMILY:
            raise OSError(errno.ENOENT, "the kernel does not report the socket")
        return _Socket(*_REPLY.unpack_from(reply, _HEADER.size))


def _open_netlink() -> socket.socket:
    if sys.platform == "linux":
        kind = socket.SOCK_DGRAM | socket.SOCK_NONBLOCK
        return socket.socket(socket.AF_NETLINK, kind, _NETLINK_SOCK_DIAG)
    raise OSError("only Linux can")


def unmapped_uid() -> int | None:
    """The id under which our user namespace shows all users that it lacks, if it lacks any."""
    with contextlib.suppress(OSError):
        counts = Path("/proc/self/uid_map").read_text().split()[2::3]
        if sum(map(int, counts)) == 2**32 - 1:
            return None
    with contextlib.suppress(OSError):
        return int(Path("/proc/sys/kernel/overflowuid").read_text())
    return 65534
