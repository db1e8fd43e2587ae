"""A Job Object, which holds a server's process and every one that descends from it.

The kernel ends them all when the job's last handle closes, which it does however mcpsup ends.

There are two jobs, one inside the other. A program that asks to break away may leave the inner one,
since its start would fail otherwise, but nothing leaves the outer one. Node and Python's launchers
let their descendants out of their own jobs without being asked, so leaving shows no purpose.
"""

import _winapi
import contextlib
import ctypes
import struct
import sys
import threading
from ctypes.wintypes import BOOL
from typing import Final

from mcpsup.platform.windows import api

assert sys.platform == "win32"

_DIE_ON_UNHANDLED_EXCEPTION: Final = 0x400  # in place of a dialog that keeps a crashed server alive
_BREAKAWAY_OK: Final = 0x800
_KILL_ON_CLOSE: Final = 0x2000
_PROCESS_ID_LIST: Final = 3
_COUNTS: Final = struct.Struct("II")  # before that list: all its processes, and those listed
_EXTENDED_LIMITS: Final = 9
_SUSPEND_AND_QUERY: Final = 0x800 | 0x400
_KILLED: Final = 137  # the exit status that a shell shows for SIGKILL


class Job:
    """Lists, suspends and ends its processes. Any thread may list them."""

    def __init__(self) -> None:
        self.handles: list[int] = []  # the outer job's first; none once it is closed
        self._closing = threading.Lock()
        self._suspended: dict[int, int] = {}  # handles by pid
        try:
            self._add(_KILL_ON_CLOSE | _DIE_ON_UNHANDLED_EXCEPTION)
            self._add(_BREAKAWAY_OK)
        except OSError:
            self.close()
            raise

    def _add(self, flags: int) -> None:
        self.handles.append(handle := api.CreateJobObject(None, None))
        limits = api.JobLimits()
        limits.basic.flags = flags
        size = ctypes.sizeof(limits)
        api.SetInformationJobObject(handle, _EXTENDED_LIMITS, ctypes.byref(limits), size)

    def adopt(self, process: int) -> None:
        """Put a process into both jobs, inside any that it is in already."""
        for handle in self.handles:
            api.AssignProcessToJobObject(handle, process)

    def pids(self) -> list[int]:
        room = 64
        with self._closing:
            while self.handles:
                found = ctypes.create_string_buffer(_COUNTS.size + room * struct.calcsize("N"))
                try:
                    api.QueryInformationJobObject(
                        self.handles[0], _PROCESS_ID_LIST, found, len(found), None
                    )
                except OSError as error:
                    if error.winerror != _winapi.ERROR_MORE_DATA:
                        raise
                    room *= 4
                else:
                    _, listed = _COUNTS.unpack_from(found)
                    return list(struct.unpack_from(f"{listed}N", found, _COUNTS.size))
        return []

    def terminate(self) -> None:
        if self.handles:
            api.TerminateJobObject(self.handles[0], _KILLED)

    def suspend(self) -> None:
        tried = set(self._suspended)
        while new := set(self.pids()) - tried:  # again, since one may have started another
            tried |= new
            for pid in new:
                with contextlib.suppress(OSError):
                    self._suspend(pid)

    def _suspend(self, pid: int) -> None:
        process, is_member = _winapi.OpenProcess(_SUSPEND_AND_QUERY, False, pid), BOOL()
        try:
            # The pid may have passed to a stranger since it was listed. A handle keeps its process.
            api.IsProcessInJob(process, self.handles[0], ctypes.byref(is_member))
            if is_member and api.NtSuspendProcess(process) >= 0:
                self._suspended[pid] = process
        finally:
            if pid not in self._suspended:
                _winapi.CloseHandle(process)

    def resume(self) -> None:
        while self._suspended:
            _, process = self._suspended.popitem()
            api.NtResumeProcess(process)
            _winapi.CloseHandle(process)

    def close(self) -> None:
        """This ends whatever is still in it."""
        with self._closing:
            while self.handles:
                _winapi.CloseHandle(self.handles.pop())
        self.resume()


# The open jobs, by the pid of their first process. That pid is what a group is known by.
by_leader: Final[dict[int, Job]] = {}


def members(leader: int) -> list[int]:
    return job.pids() if (job := by_leader.get(leader)) else []
