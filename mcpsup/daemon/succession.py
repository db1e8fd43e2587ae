"""Keeping a new daemon's servers from running beside those of the daemon before it.

Each daemon has a socket, `NAME.shared`, for as long as it takes clients. Its guardian reads a named
pipe, `NAME.guard`, for as long as any of its servers may be alive, also after a SIGKILL of the
daemon. So a pipe that has a reader, and no socket beside it, is something to wait for. On Windows
the servers end with the daemon, and `NAME.guard` is a file that names its process.
"""

import contextlib
from pathlib import Path
from typing import Final

import trio

from mcpsup.platform import daemons, local_sockets

_ORDERLY_STOP: Final = 30  # after which a daemon that is exiting is taken for frozen
_POLL: Final = 0.02


def guardian_pipe(socket: Path) -> Path:
    return socket.with_suffix(".guard")


def taken_pipe(path: Path) -> Path:
    return path.with_suffix(".ended")


def depose(socket: Path) -> None:
    """Take a frozen daemon out of service, and have its own guardian end its servers.

    Should the daemon thaw, it finds its guardian ended, and exits without starting any.
    """
    socket.unlink(missing_ok=True)
    _end_servers(guardian_pipe(socket))


async def wait_for_predecessors(base: Path) -> None:
    """Until no server is left of this group's daemons that have stopped taking clients."""
    for pipe in [*base.parent.glob(f"{base.name}-*.guard")]:
        # Its socket is tried, since the daemon may have died just now.
        if not await local_sockets.sweep([pipe.with_suffix(".shared")]):
            with trio.move_on_after(_ORDERLY_STOP):
                await _until_unread(pipe)
            _end_servers(pipe)
    for pipe in [*base.parent.glob(f"{base.name}-*.ended")]:
        await _until_unread(pipe)
        pipe.unlink(missing_ok=True)


def _end_servers(pipe: Path) -> None:
    with contextlib.suppress(OSError):
        daemons.end_servers(pipe.rename(taken_pipe(pipe)))


async def _until_unread(pipe: Path) -> None:
    while daemons.is_guarded(pipe):
        await trio.sleep(_POLL)
