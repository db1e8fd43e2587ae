"""Accounts and access control lists: making an object ours alone, and telling whether it is.

An account is its SID in text form. SYSTEM and the administrators stand for root: they can take
any object anyway, so one that is open to them still counts as private.
"""

import contextlib
import ctypes
import functools
import sys
from collections.abc import Iterator
from ctypes import wintypes
from pathlib import Path
from typing import Any, Final

assert sys.platform == "win32"

SYSTEM: Final = "S-1-5-18"
ADMINISTRATORS: Final = "S-1-5-32-544"
ANONYMOUS: Final = 0x100000  # a flag for opening a pipe, whose server then cannot act as us
_THE_OWNER: Final = ("S-1-3-0", "S-1-3-4")  # CREATOR OWNER and OWNER RIGHTS

# From winnt.h and accctrl.h.
_QUERY_LIMITED_INFORMATION: Final = 0x1000
_TOKEN_QUERY: Final = 8
_TOKEN_USER: Final = 1
_FILE_OBJECT: Final = 1
_OWNER: Final = 1
_DACL: Final = 4
_PROTECTED_DACL: Final = 0x80000000
_ALLOWED: Final = 0
_DENIED: Final = 1
_SID_IN_ACE: Final = 8  # its offset

_advapi32: Final = ctypes.WinDLL("advapi32", use_last_error=True)
_kernel32: Final = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel32.OpenProcess.restype = wintypes.HANDLE


class Attributes(ctypes.Structure):
    """SECURITY_ATTRIBUTES."""

    _fields_ = (
        ("length", wintypes.DWORD),
        ("descriptor", wintypes.LPVOID),
        ("is_inherited", wintypes.BOOL),
    )


def check(result: int) -> None:
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())


@functools.cache
def own_account() -> str:
    return _account_of(wintypes.HANDLE(-1))  # which stands for the current process


def account_of(pid: int) -> str:
    """Raises OSError if the process has ended, or is closed to us."""
    check(process := _kernel32.OpenProcess(_QUERY_LIMITED_INFORMATION, False, pid))
    try:
        return _account_of(wintypes.HANDLE(process))
    finally:
        _kernel32.CloseHandle(wintypes.HANDLE(process))


@functools.cache
def private_attributes(*, is_folder: bool = False) -> Attributes:
    """For a new object that is ours alone. It inherits nothing, and a folder passes that on."""
    own, passed_on = own_account(), "OICI" if is_folder else ""
    text = f"O:{own}D:P(A;{passed_on};FA;;;{own})(A;{passed_on};FA;;;SY)"
    convert = _advapi32.ConvertStringSecurityDescriptorToSecurityDescriptorW
    check(convert(text, 1, ctypes.byref(descriptor := wintypes.LPVOID()), None))
    return Attributes(ctypes.sizeof(Attributes), descriptor, False)


@contextlib.contextmanager
def attributes_like(path: Path) -> Iterator[Attributes]:
    """For a new file that is open to the same accounts as this one."""
    with _read(_advapi32.GetNamedSecurityInfoW, str(path), _DACL) as (descriptor, _, _):
        yield Attributes(ctypes.sizeof(Attributes), descriptor, False)


def make_private(handle: int) -> None:
    """The handle needs WRITE_DAC."""
    descriptor, dacl = wintypes.LPVOID(private_attributes().descriptor), wintypes.LPVOID()
    unused = ctypes.byref(wintypes.BOOL())
    check(_advapi32.GetSecurityDescriptorDacl(descriptor, unused, ctypes.byref(dacl), unused))
    parts = wintypes.DWORD(_DACL | _PROTECTED_DACL)
    file = wintypes.HANDLE(handle)
    if error := _advapi32.SetSecurityInfo(file, _FILE_OBJECT, parts, None, None, dacl, None):
        raise ctypes.WinError(error)


def owner_of(handle: int) -> str:
    with _read(_advapi32.GetSecurityInfo, wintypes.HANDLE(handle), _OWNER) as (_, owner, _):
        return _text(owner) if owner else ""


def is_private(path: Path) -> bool:
    """Whether no other account owns it or has any right to it. Raises OSError."""
    trusted = {own_account(), SYSTEM, ADMINISTRATORS, *_THE_OWNER}
    with _read(_advapi32.GetNamedSecurityInfoW, str(path), _OWNER | _DACL) as (_, owner, dacl):
        # No list at all, as on FAT, lets everyone in.
        return bool(owner and dacl) and {_text(owner), *_allowed(dacl)} <= trusted


@contextlib.contextmanager
def _read(get: Any, subject: object, parts: int) -> Iterator[tuple[wintypes.LPVOID, ...]]:
    """An object's security descriptor, and the owner and the access list in it."""
    found = descriptor, owner, dacl = tuple(wintypes.LPVOID() for _ in range(3))
    places = ctypes.byref(owner), None, ctypes.byref(dacl), None, ctypes.byref(descriptor)
    if error := get(subject, _FILE_OBJECT, parts, *places):
        raise ctypes.WinError(error)
    try:
        yield found
    finally:
        _kernel32.LocalFree(descriptor)


def _allowed(dacl: wintypes.LPVOID) -> Iterator[str]:
    """The accounts that a list gives a right to. An entry of a rare kind may be for anyone."""
    entry, index = wintypes.LPVOID(), 0
    while _advapi32.GetAce(dacl, index, ctypes.byref(entry)) and entry.value:
        kind = ctypes.c_ubyte.from_address(entry.value).value
        if kind != _DENIED:
            yield _text(wintypes.LPVOID(entry.value + _SID_IN_ACE)) if kind == _ALLOWED else "?"
        index += 1


def _account_of(process: wintypes.HANDLE) -> str:
    token, user = wintypes.HANDLE(), (wintypes.LPVOID * 32)()  # TOKEN_USER, and then its SID
    check(_advapi32.OpenProcessToken(process, _TOKEN_QUERY, ctypes.byref(token)))
    try:
        size = wintypes.DWORD(ctypes.sizeof(user))
        check(_advapi32.GetTokenInformation(token, _TOKEN_USER, user, size, ctypes.byref(size)))
        return _text(wintypes.LPVOID(user[0]))
    finally:
        _kernel32.CloseHandle(token)


def _text(sid: wintypes.LPVOID) -> str:
    check(_advapi32.ConvertSidToStringSidW(sid, ctypes.byref(text := wintypes.LPWSTR())))
    try:
        return text.value or ""
    finally:
        _kernel32.LocalFree(text)
