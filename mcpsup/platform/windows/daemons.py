"""Starting a daemon, handing it a client's pipes, and ending the servers of one that is frozen.

A daemon's servers are in jobs that end with it. So its guard is a file that names its process, and
the way to end its servers is to end that.
"""

import _winapi
import contextlib
import ctypes
import msvcrt
import os
import re
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from ctypes import wintypes
from pathlib import Path
from typing import Final

import psutil
import trio

from mcpsup.platform import private_files
from mcpsup.platform.windows import api, files, local_sockets, pipes, security

assert sys.platform == "win32"

# A process in between, which ends at once. A host that ends its servers' trees by their parents,
# as taskkill /T does, then does not find the daemon. Its job may forbid the daemon to leave.
# Neither has a console, whose own process could keep a copy of the lock.
_STARTER: Final = """\
import os, subprocess as s, sys
lock, os.environ["__PYVENV_LAUNCHER__"], *command = sys.argv[1:]
inherited = s.STARTUPINFO(lpAttributeList={"handle_list": [int(lock)]})
def start(flags):
    flags |= s.DETACHED_PROCESS | s.CREATE_NEW_PROCESS_GROUP
    s.Popen(command, stdin=0, stdout=1, stderr=2, startupinfo=inherited, creationflags=flags)
try:
    start(s.CREATE_BREAKAWAY_FROM_JOB)
except PermissionError:
    start(0)
"""
_OFFER: Final = b"%c %016x %016x"  # the greeting, and the two handles

_kernel32: Final = ctypes.WinDLL("kernel32", use_last_error=True)


async def start(arguments: Sequence[str], env: Mapping[str, str], errors: Path, lock: int) -> None:
    """Run Python as a daemon. It inherits `lock` under that number."""
    # A virtual environment's python.exe only starts the real one, and would keep the lock. The
    # variable tells the real one of the environment, as it does for `multiprocessing`.
    python = getattr(sys, "_base_executable", sys.executable)
    starter = [python, "-I", "-S", "-c", _STARTER, str(lock), sys.executable]
    os.set_handle_inheritable(lock, True)
    with errors.open("wb") as stderr:
        await trio.run_process(
            [*starter, python, *arguments],
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=stderr,
            startupinfo=subprocess.STARTUPINFO(lpAttributeList={"handle_list": [lock]}),
            creationflags=subprocess.DETACHED_PROCESS,
            check=False,
        )


def detach() -> None:
    """`start` has seen to that."""


def release(lock: int) -> None:
    _winapi.CloseHandle(lock)


@contextlib.contextmanager
def guarded(guard: Path) -> Iterator[None]:
    """Let other processes find this one, while it may have servers."""
    private_files.replace(guard, _identity(psutil.Process()))
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            guard.unlink()


def is_guarded(guard: Path) -> bool:
    """Whether a server of that daemon may still be alive."""
    return _daemon_of(guard) is not None


def end_servers(guard: Path) -> None:
    if daemon := _daemon_of(guard):
        with contextlib.suppress(psutil.Error):
            daemon.kill()


async def hand_over(
    path: Path, greeting: bytes, there: pipes.Pipe, back: pipes.Pipe
) -> local_sockets.Stream:
    """Connect, and give the daemon one byte and its ends of two pipes. Raises OSError."""
    stream = await local_sockets.connect(path)
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(local_sockets.close, stream)
        copies = _copy_to_server(stream, there.reading, back.writing)
        await stream.send_all(_OFFER % (greeting, *copies))
        on_failure.pop_all()
    return stream


async def take_over(
    stream: local_sockets.Stream, closing: contextlib.ExitStack
) -> tuple[bytes, list[int]]:
    """What `hand_over` gave. Raises OSError."""
    offer, size = b"", len(_OFFER % (b".", 0, 0))
    while len(offer) < size and (more := await stream.receive_some(size - len(offer))):
        offer += more
    ends = [files.as_descriptor(int(one, 16)) for one in re.findall(rb" ([0-9a-f]{16})", offer)]
    for fd in ends:
        closing.callback(pipes.close_end, fd)
    return offer[:1], ends


def tell(stream: local_sockets.Stream, byte: bytes) -> None:
    """Send one byte at once, for which the pipe has room. Raises OSError."""
    event = api.CreateEvent(None, True, False, None)
    # The event's lowest bit keeps the end of this write from being posted to trio.
    write, handle = api.Overlapped(event=event | 1), wintypes.HANDLE(stream.handle)
    try:
        is_done = _kernel32.WriteFile(handle, byte, 1, None, ctypes.byref(write))
        if not is_done and ctypes.get_last_error() == _winapi.ERROR_IO_PENDING:
            _winapi.WaitForSingleObject(event, _winapi.INFINITE)
    finally:
        _winapi.CloseHandle(event)


def _copy_to_server(stream: local_sockets.Stream, *ends: int) -> list[int]:
    """New handles for these descriptors, in the process that serves the pipe."""
    pid, handle = wintypes.ULONG(), wintypes.HANDLE(stream.handle)
    security.check(_kernel32.GetNamedPipeServerProcessId(handle, ctypes.byref(pid)))
    server = _winapi.OpenProcess(_winapi.PROCESS_DUP_HANDLE, False, pid.value)
    try:
        own, same = _winapi.GetCurrentProcess(), _winapi.DUPLICATE_SAME_ACCESS
        handles = map(msvcrt.get_osfhandle, ends)
        return [_winapi.DuplicateHandle(own, one, server, 0, False, same) for one in handles]
    finally:
        _winapi.CloseHandle(server)


def _identity(process: psutil.Process) -> bytes:
    """With its start time, since a pid is soon given to another."""
    return f"{process.pid} {process.create_time()!r}".encode()


def _daemon_of(guard: Path) -> psutil.Process | None:
    with contextlib.suppress(FileNotFoundError, ValueError, psutil.Error):
        written = private_files.read(guard)
        process = psutil.Process(int(written.partition(b" ")[0]))
        return process if _identity(process) == written else None
    return None
