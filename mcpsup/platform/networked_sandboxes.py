"""Telling a loopback client in a sandbox from one outside, though both have the user's account.

A sandbox with a network is announced by a lock on the file of the network namespace, at the offset
of the user's id. So every mcpsup that it could reach sees that, whatever its state folder. While
there is such a lock, a client counts as outside only if a process of our own pid namespace has its
socket. That is a proof which a sandboxed process cannot give.
"""

import contextlib
import os
import struct
import sys
from pathlib import Path
from typing import Final

import trio

from mcpsup.platform import forks
from mcpsup.platform.peers import PeerLookup

SANDBOXED: Final = -1  # in place of a user id

_NETWORK: Final = "/proc/self/ns/net"
_LOCK: Final = struct.Struct("hhqqi4x")  # struct flock


def announce() -> int:
    """Close the descriptor with `forks.close` when the sandbox has ended."""
    if sys.platform != "linux":
        raise OSError("only Linux can")
    import fcntl

    fd = forks.open_descriptor(Path(_NETWORK), os.O_RDONLY)
    try:
        fcntl.fcntl(fd, fcntl.F_OFD_SETLK, _LOCK.pack(fcntl.F_RDLCK, 0, os.geteuid(), 1, 0))
    except OSError:
        forks.close(fd)
        raise
    return fd


async def client_uid(peers: PeerLookup, connection: trio.socket.SocketType) -> int | None:
    """As `peers.uid`, but SANDBOXED for a client that may be in a sandbox."""
    if sys.platform == "linux":
        # Asked first, since a sandbox may end right after its request.
        owners = [one for one in {0, os.geteuid()} if _are_running(one)]
        if owners and (peer := peers.client(connection)) and peer.uid in owners:
            is_outside = await trio.to_thread.run_sync(_is_held_outside, peer.inode)
            return peer.uid if is_outside else SANDBOXED
    return peers.uid(connection)


def _are_running(uid: int) -> bool:
    if sys.platform == "linux":
        import fcntl

        try:
            with Path(_NETWORK).open("rb", 0) as file:
                asked = _LOCK.pack(fcntl.F_WRLCK, 0, uid, 1, 0)
                found: int = _LOCK.unpack(fcntl.fcntl(file, fcntl.F_OFD_GETLK, asked))[0]
                return found != fcntl.F_UNLCK
        except OSError as error:  # such as a lack of descriptors, which a client could bring about
            return not isinstance(error, FileNotFoundError | PermissionError)
    else:
        return False


def _is_held_outside(inode: int) -> bool:
    """Whether a process of our pid namespace has this socket. It takes a while: use a thread."""
    with contextlib.suppress(OSError):
        ours = Path("/proc/self/ns/pid").readlink()
        pids = [int(one.name) for one in Path("/proc").iterdir() if one.name.isdigit()]
        for pid in sorted(pids, reverse=True):  # a client is more often new than old
            with contextlib.suppress(OSError):
                if Path(f"/proc/{pid}/ns/pid").readlink() == ours and _has(pid, inode):
                    return True
    return False


def _has(pid: int, inode: int) -> bool:
    for file in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if str(file.readlink()) == f"socket:[{inode}]":
                return True
    return False
