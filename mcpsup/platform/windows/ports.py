"""Which sockets listen on a TCP port of this machine, and which processes hold them.

Windows has one table of every account's sockets, which names the process that made each.
"""

import contextlib
import sys
from collections.abc import Collection
from typing import Final

import psutil

from mcpsup.platform.listeners import Holder, Listener, Survey
from mcpsup.platform.windows import accounts, job, tcp_table

assert sys.platform == "win32"

_UNKNOWN_USER: Final = -1
_GONE: Final = (psutil.Error, OSError)


def all_listeners(port: int) -> set[Listener] | None:
    """None: finding each one's account is work for a thread."""
    return None


def sees_all_accounts(port: int) -> bool:
    return True


def visible_listeners(port: int, pids: Collection[int] = ()) -> set[Listener]:
    """Those of all processes, whichever were asked for. Windows lets a stranger share a port."""
    found = set()
    for pid, host, number in tcp_table.listeners():
        if number == port:
            try:
                uid = accounts.uid_of(pid)
            except OSError:
                uid = _UNKNOWN_USER
            found.add(Listener(host, uid, pid=pid))
    return found


def survey(listeners: Collection[Listener], leader: int | None, marker: str = "") -> Survey:
    """A server's group and its tree are both its job."""
    members = job.members(leader) if leader else []
    names = {name for pid in members if (name := _name(pid))}
    holders: dict[Listener, list[Holder]] = {}
    for one in listeners:
        is_member, parents = one.pid in members, []
        with contextlib.suppress(*_GONE):
            parents = [_name(parent.pid) for parent in psutil.Process(one.pid).parents()]
        holders[one] = [Holder(one.pid, _name(one.pid), tuple(parents), is_member, is_member)]
    return Survey(holders, names, set())


def addresses_of_session(leader: int) -> list[tuple[str, int]]:
    """Where the processes of a server listen. Use a thread."""
    members = job.members(leader)
    return sorted({(host, port) for pid, host, port in tcp_table.listeners() if pid in members})


def is_being_killed(pid: int) -> bool:
    """Windows does not say."""
    return False


def _name(pid: int) -> str:
    with contextlib.suppress(*_GONE):
        return psutil.Process(pid).name().removesuffix(".exe")
    return ""
