"""A child process in a job of its own, which on Windows is its group.

It is created suspended, and runs only once it is in the job. Our handle keeps its pid from being
reused.

It cannot be created inside the job. Windows may put it into the job of an app package, such as the
Store's Python or a host that was installed so. That job would then be inside ours, and the next
server's start would fail, since a job has only one parent.
"""

import _winapi
import contextlib
import ctypes
import msvcrt
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from ctypes.wintypes import HANDLE
from pathlib import Path
from typing import Any, Final

import trio

from mcpsup.platform.windows import api, command_line, drives, job

assert sys.platform == "win32"

_SUSPENDED: Final = 4
_UNICODE_ENVIRONMENT: Final = 0x400
_EXTENDED_STARTUP_INFO: Final = 0x80000
# Without a window it also has a console of its own, which our Ctrl-C does not reach.
_FLAGS: Final = (
    subprocess.CREATE_NO_WINDOW | _SUSPENDED | _UNICODE_ENVIRONMENT | _EXTENDED_STARTUP_INFO
)
_HANDLE_LIST: Final = 0x20002


class Process:
    """A child process, with the means to kill, suspend and resume all of its job."""

    def __init__(self, handle: int, pid: int, its_job: job.Job) -> None:
        self._handle: int | None = handle
        self._status: int | None = None
        self._job = job.by_leader[pid] = its_job
        self.pid = pid

    @classmethod
    async def spawn(
        cls,
        command: Sequence[str],
        *,
        cwd: str,
        env: Mapping[str, str] | None,
        stdio: tuple[int, int, int],
    ) -> "Process":
        """Start it by its full path, in a thread as that is slow. Cannot be cancelled."""

        def start() -> tuple[int, int, job.Job]:
            its_job = job.Job()
            try:
                handle, pid = _create(command, drives.by_letter(cwd), env, stdio, its_job)
            except BaseException:
                its_job.close()
                raise
            return handle, pid, its_job

        with trio.CancelScope(shield=True):
            # With its own limiter: a host that fills trio's thread pool must not stop restarts.
            made = await trio.to_thread.run_sync(start, limiter=trio.CapacityLimiter(1))
        return cls(*made)

    def kill_group(self) -> None:
        self._job.terminate()

    def suspend_group(self) -> None:
        self._job.suspend()

    def resume_group(self) -> None:
        self._job.resume()

    async def wait_exit(self) -> None:
        if self._handle is None:
            return
        own = _duplicate(self._handle)  # `reap` may close the other while we wait
        try:
            await trio.lowlevel.WaitForSingleObject(own)
        finally:
            _winapi.CloseHandle(own)

    def reap(self) -> int | None:
        """Its exit status, or None if it is still there. An empty job is closed."""
        if self._handle is not None and _winapi.WaitForSingleObject(self._handle, 0) == 0:
            self._status = _winapi.GetExitCodeProcess(self._handle)
            if not self._job.pids():
                job.by_leader.pop(self.pid).close()
                _winapi.CloseHandle(self._handle)
                self._handle = None
        return self._status


def _create(
    command: Sequence[str],
    cwd: str,
    env: Mapping[str, str] | None,
    stdio: tuple[int, int, int],
    its_job: job.Job,
) -> tuple[int, int]:
    program, line = _program_and_line(command)
    block = _environment_block(os.environ if env is None else env)
    sys.audit("subprocess.Popen", program, line, cwd, env)
    with contextlib.ExitStack() as stack:
        handles = (HANDLE * 3)(*(stack.enter_context(_inheritable(fd)) for fd in stdio))
        attributes = stack.enter_context(_attribute_list({_HANDLE_LIST: handles}))
        startup = api.StartupInfoEx(
            size=ctypes.sizeof(api.StartupInfoEx),
            flags=subprocess.STARTF_USESTDHANDLES,
            stdio=handles,
            attributes=ctypes.addressof(attributes),
        )
        made, text = api.ProcessInformation(), ctypes.create_unicode_buffer(line)
        results = ctypes.byref(startup), ctypes.byref(made)
        api.CreateProcess(program, text, None, None, True, _FLAGS, block, cwd, *results)
        stack.callback(_winapi.CloseHandle, made.thread)
        try:
            its_job.adopt(made.process)
        except OSError:
            stack.callback(_winapi.CloseHandle, made.process)
            _winapi.TerminateProcess(made.process, 1)
            raise
        api.ResumeThread(made.thread)
    return made.process, made.pid


def _program_and_line(command: Sequence[str]) -> tuple[str, str]:
    if not command_line.is_batch_file(command[0]):
        return command[0], command_line.for_program(command)
    try:
        line = command_line.for_batch_file(command)
    except command_line.Unpassable:
        if direct := _behind_npm_shim(Path(command[0])):
            return _program_and_line([*direct, *command[1:]])
        raise
    # Not COMSPEC, which may name a shell that quotes by other rules.
    api.GetSystemDirectory(system := ctypes.create_unicode_buffer(1024), len(system))
    return rf"{system.value}\cmd.exe", line


def _behind_npm_shim(shim: Path) -> list[str]:
    """What Node's own npx.cmd or npm.cmd runs. It can take any argument, such as a URL with %40."""
    script = shim.parent / "node_modules" / "npm" / "bin" / f"{shim.stem.lower()}-cli.js"
    files = (shim.with_name("node.exe"), script)
    return list(map(str, files)) if all(one.is_file() for one in files) else []


def _environment_block(env: Mapping[str, str]) -> bytes:
    """Windows wants it sorted, and of two names that differ only in case the later one wins."""
    entries = {name.upper(): f"{name}={value}" for name, value in env.items()}
    if any("\0" in entry for entry in entries.values()):
        raise command_line.Unpassable("its environment holds a NUL character")
    text = "\0".join(entries[name] for name in sorted(entries)) + "\0\0"
    return text.encode("utf-16-le", "surrogatepass")


def _duplicate(handle: int, *, inheritable: bool = False) -> int:
    us = _winapi.GetCurrentProcess()
    return _winapi.DuplicateHandle(us, handle, us, 0, inheritable, _winapi.DUPLICATE_SAME_ACCESS)


@contextlib.contextmanager
def _inheritable(fd: int) -> Iterator[int]:
    with contextlib.ExitStack() as stack:
        if fd == subprocess.DEVNULL:
            stack.callback(os.close, fd := os.open(os.devnull, os.O_RDWR))
        handle = _duplicate(msvcrt.get_osfhandle(fd), inheritable=True)
        stack.callback(_winapi.CloseHandle, handle)
        yield handle


@contextlib.contextmanager
def _attribute_list(values: Mapping[int, Any]) -> Iterator[Any]:
    api.MeasureProcThreadAttributeList(
        None, len(values), 0, ctypes.byref(size := ctypes.c_size_t())
    )
    attributes = ctypes.create_string_buffer(size.value)
    api.InitializeProcThreadAttributeList(attributes, len(values), 0, ctypes.byref(size))
    try:
        for key, value in values.items():
            length = ctypes.sizeof(value)
            api.UpdateProcThreadAttribute(attributes, 0, key, value, length, None, None)
        yield attributes
    finally:
        api.DeleteProcThreadAttributeList(attributes)
