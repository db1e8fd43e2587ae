"""`connect`'s side: the daemon as one more supervised server, started when it is not there.

Messages go over pipes, not over the socket, since only a pipe gives back what was never read.
"""

import contextlib
import fcntl
import os
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path
from typing import Final

import attrs
import trio

from mcpsup.config.model import Config, RestartConfig, ServerConfig
from mcpsup.control import sharing
from mcpsup.control.sharing import AGAIN, FIRST, SHUTDOWN
from mcpsup.protocol import messages
from mcpsup.protocol.codec import Json
from mcpsup.protocol.framing import LineSplitter
from mcpsup.text import printable
from mcpsup.transports import pipes
from mcpsup.transports.base import Failure, LaunchFailed, Receiver, Transport
from mcpsup.transports.local.environment import MARKER_PREFIX

NAME: Final = "mcpsup"
_SLACK: Final = 5  # the daemon's own limits come first, since it knows more of the cause
_POLL: Final = 0.02


def as_one_server(config: Config) -> Config:
    servers = [ServerConfig(name=""), *config.servers.values()]
    daemon = ServerConfig(
        name=NAME,
        is_daemon=True,
        args=(sharing.share_key(config),),
        prefix="",
        protocol="legacy",
        timeout=max(one.timeout for one in servers) + _SLACK,
        max_timeout=max(one.max_timeout for one in servers) + _SLACK,
        connect_timeout=config.startup_wait + 60,
        max_concurrency=10_000,
        max_message_size=2 * config.max_request_size,
        restart=RestartConfig(max_restarts=10, max_backoff=2, cooldown=5),
    )
    return attrs.evolve(
        config,
        servers={NAME: daemon},
        max_name_length=10_000,
        startup_wait=config.startup_wait + _SLACK,
        roots=None,
        audit_log=None,
        saved_catalog=False,
        resource_cache=attrs.evolve(config.resource_cache, max_entries=0),
    )


@attrs.define
class DaemonLauncher:
    arguments: Sequence[str]  # of the mcpsup command that is the daemon
    on_shutdown: Callable[[], None]
    _greeting: bytes = FIRST
    _is_over: bool = False

    @contextlib.asynccontextmanager
    async def __call__(self, config: ServerConfig, receiver: Receiver) -> AsyncIterator[Transport]:
        with contextlib.ExitStack() as stack:
            try:
                link = stack.enter_context(await self._reach(config))
                there, back = (stack.enter_context(contextlib.closing(pipes.Pipe())) for _ in "12")
                os.set_blocking(there.reading, False)
                socket.send_fds(link, [self._greeting], [there.reading, back.writing])
            except OSError as error:
                cause = f"the daemon cannot be reached: {printable(str(error))}"
                raise LaunchFailed(Failure(cause=cause)) from None
            self._greeting = AGAIN
            yield _Attachment(link, there, back, config.max_message_size, receiver, self._end)

    def login_stamp(self, config: ServerConfig) -> object:
        return None

    def _end(self) -> None:
        self._is_over = True
        self.on_shutdown()

    async def _reach(self, config: ServerConfig) -> socket.socket:
        """A daemon holds the lock for as long as it lives, so there is never a second one."""
        path, has_started = sharing.address(config.args[0]), False
        for _ in range(int(config.connect_timeout / _POLL)):
            if self._is_over:
                break
            if link := _connect(path):
                return link
            with path.with_suffix(".lock").open("ab") as lock, contextlib.suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if has_started:
                    said = path.with_suffix(".err").read_text(errors="replace").splitlines()
                    stderr = tuple(map(printable, said[-10:]))
                    raise LaunchFailed(Failure(cause="the daemon ended at once", stderr=stderr))
                self._start(lock.fileno(), path.with_suffix(".err"))
                has_started = True
            await trio.sleep(_POLL)
        raise OSError("it does not listen")

    def _start(self, lock: int, errors: Path) -> None:
        # Through a shell that exits, and without markers: it is nobody's child, and outlives us.
        command = ["/bin/sh", "-c", '"$@" &', "sh", sys.executable, "-P", "-m", "mcpsup"]
        with errors.open("wb") as stderr:
            subprocess.run(
                [*command, *self.arguments],
                env={k: v for k, v in os.environ.items() if not k.startswith(MARKER_PREFIX)},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=stderr,
                pass_fds=[lock],
                start_new_session=True,
            )


def _connect(path: Path) -> socket.socket | None:
    link = socket.socket(socket.AF_UNIX)
    link.setblocking(False)
    if link.connect_ex(os.fspath(path)):
        link.close()
        return None
    return link


class _Attachment:
    pid = None
    stray_stdout = ()

    def __init__(
        self,
        link: socket.socket,
        there: pipes.Pipe,
        back: pipes.Pipe,
        limit: int,
        receiver: Receiver,
        on_shutdown: Callable[[], None],
    ) -> None:
        self._link = link
        self._back = back
        self._feed = pipes.Feed(there)
        self._splitter = LineSplitter(limit)
        self._receiver = receiver
        self._on_shutdown = on_shutdown
        self._scope = trio.CancelScope()
        self.send, self.was_read = self._feed.send, self._feed.was_read
        os.set_blocking(back.reading, False)

    @property
    def backlog(self) -> int:
        return self._feed.outlet.backlog

    def redact(self, text: str) -> str:
        return text

    def withdraw(self, receipt: int) -> bool:
        return False

    def accept_tools(self, tools: dict[str, Json]) -> dict[str, Json]:
        return tools

    async def memory(self) -> int:
        return 0

    def stop(self, *, gently: bool) -> None:
        self._scope.cancel()

    async def run(self) -> Failure:
        with self._scope:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._feed.outlet.run, self._receiver.on_drained)
                nursery.start_soon(self._read)
                if await pipes.read_chunk(self._link.fileno()) == SHUTDOWN:
                    self._on_shutdown()
                    await pipes.read_chunk(self._link.fileno())
                nursery.cancel_scope.cancel()
        self._feed.take_back()
        self._deliver(pipes.read_waiting(self._back.reading))
        return Failure(cause="the daemon has ended")

    async def _read(self) -> None:
        while chunk := await pipes.read_chunk(self._back.reading):
            self._deliver(chunk)

    def _deliver(self, chunk: bytes) -> None:
        for line in self._splitter.feed(chunk):
            if not isinstance(message := messages.parse(line), list):
                self._receiver.on_message(message)
