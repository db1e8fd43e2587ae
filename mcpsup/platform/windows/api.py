"""The Win32 functions for processes and pipes that the standard library lacks."""

import ctypes
import sys
from ctypes import wintypes
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPCWSTR, LPVOID, LPWSTR, UINT
from typing import Any, Final

assert sys.platform == "win32"

# Our own instances: argument types that are set on `ctypes.windll` would reach a library's host.
_kernel32: Final = ctypes.WinDLL("kernel32", use_last_error=True)
_ntdll: Final = ctypes.WinDLL("ntdll")
_SIZE: Final = ctypes.c_size_t


class Overlapped(ctypes.Structure):
    _fields_ = (("status", _SIZE), ("count", _SIZE), ("offset", DWORD * 2), ("event", HANDLE))


class StartupInfoEx(ctypes.Structure):
    _fields_ = (
        ("size", DWORD),
        ("names", LPWSTR * 3),
        ("window", DWORD * 7),
        ("flags", DWORD),
        ("show", wintypes.WORD * 2),
        ("reserved", LPVOID),
        ("stdio", HANDLE * 3),
        ("attributes", LPVOID),
    )


class ProcessInformation(ctypes.Structure):
    _fields_ = (("process", HANDLE), ("thread", HANDLE), ("pid", DWORD), ("thread_id", DWORD))


class _BasicJobLimits(ctypes.Structure):
    _fields_ = (
        ("times", ctypes.c_int64 * 2),
        ("flags", DWORD),
        ("working_set", _SIZE * 2),
        ("process_count", DWORD),
        ("affinity", _SIZE),
        ("scheduling", DWORD * 2),
    )


class JobLimits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION."""

    _fields_ = (("basic", _BasicJobLimits), ("io", ctypes.c_uint64 * 6), ("memory", _SIZE * 4))


ConsoleHandler: Final = ctypes.WINFUNCTYPE(BOOL, DWORD)


def _raise_if_zero(result: Any, *_: Any) -> Any:
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return result


def _function(name: str, result: Any, *arguments: Any, raises: bool = True) -> Any:
    """Those of the kernel, whose names begin with Nt, return a status and never raise."""
    function = (_ntdll if name.startswith("Nt") else _kernel32)[name]
    function.restype, function.argtypes = result, arguments
    if raises and not name.startswith("Nt"):
        function.errcheck = _raise_if_zero
    return function


CreateJobObject = _function("CreateJobObjectW", HANDLE, LPVOID, LPCWSTR)
SetInformationJobObject = _function("SetInformationJobObject", BOOL, HANDLE, UINT, LPVOID, DWORD)
QueryInformationJobObject = _function(
    "QueryInformationJobObject", BOOL, HANDLE, UINT, LPVOID, DWORD, LPVOID
)
AssignProcessToJobObject = _function("AssignProcessToJobObject", BOOL, HANDLE, HANDLE)
TerminateJobObject = _function("TerminateJobObject", BOOL, HANDLE, UINT)
IsProcessInJob = _function("IsProcessInJob", BOOL, HANDLE, HANDLE, LPVOID)
NtSuspendProcess = _function("NtSuspendProcess", wintypes.LONG, HANDLE)
NtResumeProcess = _function("NtResumeProcess", wintypes.LONG, HANDLE)

# Its first call only asks for a size, and fails by design.
MeasureProcThreadAttributeList = _function(
    "InitializeProcThreadAttributeList", BOOL, LPVOID, DWORD, DWORD, LPVOID, raises=False
)
InitializeProcThreadAttributeList = _function(
    "InitializeProcThreadAttributeList", BOOL, LPVOID, DWORD, DWORD, LPVOID
)
UpdateProcThreadAttribute = _function(
    "UpdateProcThreadAttribute", BOOL, LPVOID, DWORD, _SIZE, LPVOID, _SIZE, LPVOID, LPVOID
)
DeleteProcThreadAttributeList = _function(
    "DeleteProcThreadAttributeList", None, LPVOID, raises=False
)
CreateProcess = _function(
    "CreateProcessW",
    BOOL,
    *(LPCWSTR, LPWSTR, LPVOID, LPVOID, BOOL, DWORD, LPVOID, LPCWSTR, LPVOID, LPVOID),
)
ResumeThread = _function("ResumeThread", DWORD, HANDLE, raises=False)
GetSystemDirectory = _function("GetSystemDirectoryW", UINT, LPWSTR, UINT)

CreateEvent = _function("CreateEventW", HANDLE, LPVOID, BOOL, BOOL, LPCWSTR)
ReadFile = _function("ReadFile", BOOL, HANDLE, LPVOID, DWORD, LPVOID, LPVOID, raises=False)
CancelIoEx = _function("CancelIoEx", BOOL, HANDLE, LPVOID, raises=False)
NtQueryInformationFile = _function(
    "NtQueryInformationFile", wintypes.LONG, HANDLE, LPVOID, LPVOID, DWORD, UINT
)

SetStdHandle = _function("SetStdHandle", BOOL, DWORD, HANDLE)
GetConsoleMode = _function("GetConsoleMode", BOOL, HANDLE, LPVOID)
SetConsoleMode = _function("SetConsoleMode", BOOL, HANDLE, DWORD)
SetConsoleCtrlHandler = _function("SetConsoleCtrlHandler", BOOL, ConsoleHandler, BOOL)
