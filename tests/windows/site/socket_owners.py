"""Finds which process has a port under Wine, by asking each of its first handles for an address."""

import _winapi
import contextlib
import ctypes

import psutil

DUPLICATE_HANDLES = 0x40
HANDLES = range(4, 1024, 4)
getsockname = ctypes.WinDLL("ws2_32").getsockname


def owners_by_port():
    owners = {}
    for process in psutil.process_iter():
        with contextlib.suppress(OSError, psutil.Error):
            if process.name().startswith(("python", "node")):
                owners |= dict.fromkeys(_ports_of(process.pid), process.pid)
    return owners


def _ports_of(pid):
    process, us = _winapi.OpenProcess(DUPLICATE_HANDLES, False, pid), _winapi.GetCurrentProcess()
    for handle in HANDLES:
        with contextlib.suppress(OSError):
            copy = _winapi.DuplicateHandle(
                process, handle, us, 0, False, _winapi.DUPLICATE_SAME_ACCESS
            )
            address, size = ctypes.create_string_buffer(32), ctypes.c_int(32)
            failed = getsockname(ctypes.c_void_p(copy), address, ctypes.byref(size))
            _winapi.CloseHandle(copy)
            if not failed:
                yield int.from_bytes(address.raw[2:4])
    _winapi.CloseHandle(process)
