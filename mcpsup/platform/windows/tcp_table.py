"""The system's table of TCP sockets, each with the process that made it."""

import ctypes
import ipaddress
import socket
import struct
import sys
from collections.abc import Iterator
from ctypes import wintypes
from typing import Any, Final, NamedTuple

assert sys.platform == "win32"

Address = tuple[ipaddress.IPv4Address | ipaddress.IPv6Address, int]

# From iprtrmib.h and tcpmib.h.
_LISTENERS: Final = 6  # TCP_TABLE_OWNER_MODULE_LISTENER
_ALL: Final = 8  # TCP_TABLE_OWNER_MODULE_ALL
_TOO_SMALL: Final = 122
_FIRST_ROW: Final = 8
_ROW: Final = struct.Struct("<I4s2s2x4s2s2xIq128x")  # MIB_TCPROW_OWNER_MODULE
_ROW_6: Final = struct.Struct("<16s4x2s2x16s4x2s2xIIq128x")  # MIB_TCP6ROW_OWNER_MODULE
_EPOCH: Final = 11_644_473_600  # 1970, in seconds since 1601

_iphlpapi: Final = ctypes.WinDLL("iphlpapi")


class Connection(NamedTuple):
    """One end of a connection."""

    state: int
    pid: int
    made_at: float | None  # in seconds since 1970


def find(local: Address, remote: Address) -> Iterator[Connection]:
    """The sockets that have these addresses. Raises OSError."""
    ports = local[1].to_bytes(2), remote[1].to_bytes(2)
    for host, port, remote_host, remote_port, state, pid, ticks in _table(_ALL):
        if (port, remote_port) == ports and (plain(host), plain(remote_host)) == (
            local[0],
            remote[0],
        ):
            yield Connection(state, pid, ticks / 1e7 - _EPOCH if ticks else None)


def listeners() -> Iterator[tuple[int, str, int]]:
    """The pid, host and port of each. Raises OSError.

    psutil reads every connection for this, and fails if their number grows meanwhile.
    """
    for host, port, *_, pid, _ in _table(_LISTENERS):
        yield pid, str(ipaddress.ip_address(host)), int.from_bytes(port)


def plain(host: str | bytes) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    """An IPv4 address is the same, whether or not a socket of both families has it."""
    address = ipaddress.ip_address(host)
    return getattr(address, "ipv4_mapped", None) or address


def _table(kind: int) -> list[tuple[Any, ...]]:
    """The rows of both families, with their fields in the order of IPv6's."""
    rows = [(*row[1:5], row[0], *row[5:]) for row in _rows(kind, socket.AF_INET, _ROW)]
    return rows + (_rows(kind, socket.AF_INET6, _ROW_6) if socket.has_ipv6 else [])


def _rows(kind: int, family: int, row: struct.Struct) -> list[tuple[Any, ...]]:
    size, error = wintypes.DWORD(2**14), _TOO_SMALL
    while error == _TOO_SMALL:
        table = ctypes.create_string_buffer(size.value)
        error = _iphlpapi.GetExtendedTcpTable(
            table, ctypes.byref(size), False, int(family), kind, 0
        )
    if error and family == socket.AF_INET:  # IPv6 may be turned off
        raise ctypes.WinError(error)
    count = 0 if error else int.from_bytes(table.raw[:4], "little")
    return list(row.iter_unpack(table.raw[_FIRST_ROW : _FIRST_ROW + count * row.size]))
