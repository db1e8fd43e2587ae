"""What `ports` finds out about listening sockets, on any system."""

import ipaddress

from msgspec import Struct

from mcpsup.platform.accounts import own_uid


class Listener(Struct, frozen=True):
    """A listening socket. It has an inode, or else the process that was seen to hold it."""

    host: str
    uid: int
    inode: int = 0
    pid: int = 0
    is_v6_only: bool = False

    @property
    def is_ours_or_roots(self) -> bool:
        return self.uid in (0, own_uid())

    def takes(self, host: str) -> bool:
        """Whether a connection to this IP address may reach it."""
        own, wanted = _address(self.host), _address(host)
        if not own.is_unspecified:
            return own == wanted
        return own.version == wanted.version or (own.version == 6 and not self.is_v6_only)


class Holder(Struct, frozen=True):
    """A process that has a listener open."""

    pid: int
    name: str
    ancestors: tuple[str, ...]  # their names
    in_group: bool
    in_tree: bool


class Survey(Struct, frozen=True):
    """Who holds some listeners, and what else is known of one server's processes."""

    holders: dict[Listener, list[Holder]]  # none, if they are hidden from us
    names: set[str]  # of the server's processes
    hidden_uids: set[int]  # of those whose open files are hidden from us, as under sudo


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    address = ipaddress.ip_address(host.partition("%")[0])
    return getattr(address, "ipv4_mapped", None) or address
