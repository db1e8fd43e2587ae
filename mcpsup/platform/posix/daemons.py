"""Starting a daemon, handing it a client's pipes, and ending the servers of one that is frozen.

A daemon's guard is the named pipe of its guardian, who reads it while any server may be alive.
"""

import contextlib
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import trio

from mcpsup.platform.posix import local_sockets, own_process, pipes, process

assert sys.platform != "win32"


async def start(arguments: Sequence[str], env: Mapping[str, str], errors: Path, lock: int) -> None:
    """Run Python as a daemon, which must call `detach`. It inherits `lock` under that number."""
    await process.run_detaching([sys.executable, *arguments], env=env, stderr=errors, passed=lock)


def detach() -> None:
    own_process.detach()


def release(lock: int) -> None:
    os.close(lock)


def guarded(guard: Path) -> contextlib.AbstractContextManager[None]:
    """The guardian makes the pipe, when the first server starts."""
    return contextlib.nullcontext()


def is_guarded(guard: Path) -> bool:
    """Whether a server of that daemon may still be alive."""
    return pipes.has_reader(guard)


def end_servers(guard: Path) -> None:
    pipes.write_named(guard, b"end\n")


async def hand_over(
    path: Path, greeting: bytes, there: pipes.Pipe, back: pipes.Pipe
) -> trio.SocketStream:
    """Connect, and give the daemon one byte and its ends of two pipes. Raises OSError."""
    with local_sockets.new_socket() as link:
        link.setblocking(False)
        there.make_reads_nonblocking()
        link.connect(os.fspath(path))
        local_sockets.send_descriptors(link, greeting, [there.reading, back.writing])
        return trio.SocketStream(trio.socket.from_stdlib_socket(link.dup()))


async def take_over(
    stream: trio.SocketStream, closing: contextlib.ExitStack
) -> tuple[bytes, list[int]]:
    """What `hand_over` gave. Raises OSError."""
    await trio.lowlevel.wait_readable(stream.socket)
    greeting, ends = local_sockets.receive_descriptors(stream.socket.fileno(), 2)
    for fd in ends:
        closing.callback(os.close, fd)
    return greeting, ends


def tell(stream: trio.SocketStream, byte: bytes) -> None:
    """Send one byte at once. Raises OSError."""
    os.write(stream.socket.fileno(), byte)
