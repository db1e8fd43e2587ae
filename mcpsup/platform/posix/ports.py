"""Which sockets listen on a TCP port of this machine, and which processes hold them.

On Linux, sock_diag lists every account's listeners, each with an inode that tells it from any later
one. Elsewhere, and in sandboxes that lack it, each process is asked for its sockets, which shows
only those of our own account.
"""

import contextlib
import os
import re
import signal
import socket
import struct
import sys
from collections.abc import Collection, Iterator
from typing import Final

import psutil

from mcpsup.platform.listeners import Holder, Listener, Survey

assert sys.platform != "win32"

# From linux/netlink.h, sock_diag.h, inet_diag.h and tcp_states.h.
_NETLINK_SOCK_DIAG: Final = 4
_SOCK_DIAG_BY_FAMILY: Final = 20
_REQUEST_A_DUMP: Final = 0x301
_LISTENING: Final = 1 << 10
_V6_ONLY: Final = 11
_HEADER: Final = struct.Struct("=IHHII")  # nlmsghdr
_REQUEST: Final = struct.Struct("=BBxxI2s46x")  # of inet_diag_req_v2: up to the port
_REPLY: Final = struct.Struct("=4x2s2x16s28x12xII")  # of inet_diag_msg: port, address, uid, inode
_ATTRIBUTE: Final = struct.Struct("=HH")

_PENDING: Final = re.compile(rb"\nS(?:ig|hd)Pnd:\s*([0-9a-f]+)")
_GONE: Final = (psutil.Error, OSError, SystemError)  # the last from psutil on macOS


def all_listeners(port: int) -> set[Listener] | None:
    """Those of every account, at the cost of two system calls. None if this system cannot say."""
    try:
        found = set(_dump(socket.AF_INET, port))
    except OSError:
        return None
    with contextlib.suppress(OSError):  # a kernel without IPv6
        found.update(_dump(socket.AF_INET6, port))
    return found


def sees_all_accounts(port: int) -> bool:
    return all_listeners(port) is not None


def visible_listeners(port: int, pids: Collection[int] = ()) -> set[Listener]:
    """Those of these processes, or of all that we may inspect. It takes a while: use a thread."""
    found = set()
    for pid in pids or psutil.pids():
        with contextlib.suppress(*_GONE):
            process = psutil.Process(pid)
            hosts = [host for host, number in _listening(process) if number == port]
            found |= {Listener(host, process.uids().effective, pid=pid) for host in hosts}
    return found


def survey(listeners: Collection[Listener], leader: int | None, marker: str = "") -> Survey:
    """A server's tree is its leader's session and descendants, and all that carry its marker."""
    found = Survey({listener: [] for listener in listeners}, set(), set())
    for pid in psutil.pids():
        with contextlib.suppress(*_GONE):
            process = psutil.Process(pid)
            if is_member := _is_in_session(pid, leader):
                found.names.add(process.name())
            try:
                files = _open_files(pid) if any(one.inode for one in listeners) else set()
            except PermissionError:
                if is_member and process.status() != psutil.STATUS_ZOMBIE:
                    found.hidden_uids.add(process.uids().effective)
                continue
            for one in listeners:
                if f"socket:[{one.inode}]" in files if one.inode else one.pid == pid:
                    found.holders[one].append(_holder(process, leader, marker))
    return found


def addresses_of_session(leader: int) -> list[tuple[str, int]]:
    """Where the processes of a server listen. Use a thread."""
    found = set()
    for pid in psutil.pids():
        with contextlib.suppress(*_GONE):
            if _is_in_session(pid, leader):
                found.update(_listening(psutil.Process(pid)))
    return sorted(found)


def is_being_killed(pid: int) -> bool:
    """Whether SIGKILL is on its way, so that it will read nothing more. Only Linux can say.

    Its sockets stay open for some milliseconds, while its memory is freed.
    """
    if sys.platform != "linux":
        return False
    with contextlib.suppress(OSError), open(f"/proc/{pid}/status", "rb", 0) as status:  # noqa: PTH123
        masks = _PENDING.findall(status.read(8192))
        return any(int(mask, 16) >> (signal.SIGKILL - 1) & 1 for mask in masks)
    return False


def _holder(process: psutil.Process, leader: int | None, marker: str) -> Holder:
    parents, names = process.parents(), []
    in_tree = any(_is_in_session(one.pid, leader) for one in (process, *parents))
    with contextlib.suppress(*_GONE):
        in_tree = in_tree or (bool(marker) and marker in process.environ())
    for parent in parents:
        with contextlib.suppress(*_GONE):
            names.append(parent.name())
    in_group = os.getpgid(process.pid) == leader
    return Holder(process.pid, process.name(), tuple(names), in_group, in_tree)


def _is_in_session(pid: int, leader: int | None) -> bool:
    with contextlib.suppress(OSError):
        return pid > 0 and os.getsid(pid) == leader
    return False


def _listening(process: psutil.Process) -> list[tuple[str, int]]:
    sockets = process.net_connections("tcp")
    return [(one.laddr.ip, one.laddr.port) for one in sockets if one.status == psutil.CONN_LISTEN]


def _open_files(pid: int) -> set[str]:
    files = set()
    with os.scandir(f"/proc/{pid}/fd") as entries:
        for entry in entries:
            with contextlib.suppress(FileNotFoundError):
                files.add(os.readlink(entry.path))  # noqa: PTH115
    return files


def _dump(family: int, port: int) -> Iterator[Listener]:
    if sys.platform != "linux":
        raise OSError("only Linux can")
    wanted = port.to_bytes(2, "big")
    request = _REQUEST.pack(family, socket.IPPROTO_TCP, _LISTENING, wanted)
    header = _HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _REQUEST_A_DUMP, 1, 0)
    kind = socket.SOCK_DGRAM | socket.SOCK_NONBLOCK
    with socket.socket(socket.AF_NETLINK, kind, _NETLINK_SOCK_DIAG) as netlink:
        netlink.send(header + request)
        for body in _replies(netlink):
            number, address, uid, inode = _REPLY.unpack_from(body)
            if number == wanted and inode:
                host = socket.inet_ntop(family, address[: 4 if family == socket.AF_INET else 16])
                yield Listener(host, uid, inode, is_v6_only=_is_v6_only(body[_REPLY.size :]))


def _replies(netlink: socket.socket) -> Iterator[bytes]:
    while True:  # the kernel makes each part within a call of ours, so this never waits
        data, (sender, _) = netlink.recvfrom(65536)
        while data and sender == 0:
            size, kind = _HEADER.unpack_from(data)[:2]
            body, data = data[_HEADER.size : size], data[_aligned(size) :]
            if kind == _SOCK_DIAG_BY_FAMILY:
                yield body
            elif any(body[:4]):  # the end, with an error's number
                raise OSError("the kernel does not list sockets")
            else:
                return


def _is_v6_only(attributes: bytes) -> bool:
    while len(attributes) > _ATTRIBUTE.size:
        size, kind = _ATTRIBUTE.unpack_from(attributes)
        if kind == _V6_ONLY:
            return bool(attributes[_ATTRIBUTE.size])
        attributes = attributes[_aligned(max(size, _ATTRIBUTE.size)) :]
    return False


def _aligned(size: int) -> int:
    return (size + 3) & ~3
