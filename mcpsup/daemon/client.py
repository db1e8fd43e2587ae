"""How `connect` reaches the daemon: as a supervised server, started when it is not there.

Messages go over pipes, not over the socket, since only a pipe gives back what was never read.
"""

import contextlib
import json
import os
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path
from typing import Final

import attrs
import trio

from mcpsup.config.model import Config, RestartConfig, ServerConfig
from mcpsup.control import log_file, sockets
from mcpsup.control.config_identity import AGAIN, FIRST, RETURNED, SHUTDOWN, WELCOME
from mcpsup.daemon import succession
from mcpsup.daemon.replay import RepeatableItems
from mcpsup.platform import daemons, local_sockets, pipes
from mcpsup.platform.locks import locked
from mcpsup.protocol import messages
from mcpsup.protocol.codec import Json
from mcpsup.protocol.framing import LineSplitter
from mcpsup.protocol.messages import Notification, Response
from mcpsup.text import printable
from mcpsup.transports.base import Failure, LaunchFailed, Receiver, Transport
from mcpsup.transports.local.environment import MARKER_PREFIX
from mcpsup.transports.tracked_pipe import TrackedPipe

NAME: Final = "mcpsup"
_SLACK: Final = 5  # the daemon's own limits come first, since it knows more of the cause
_PATIENCE: Final = 10  # after which a daemon is taken for frozen, and another is started
_SECOND_LOOK: Final = 1


def as_one_server(config: Config) -> Config:
    servers = [ServerConfig(name=""), *config.servers.values()]
    daemon = ServerConfig(
        name=NAME,
        prefix="",
        timeout=max(one.longest_timeout for one in servers) + _SLACK,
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


@attrs.frozen
class _DaemonLink:
    """The socket and the pipes of an attachment that the daemon has accepted."""

    link: local_sockets.Stream
    there: pipes.Pipe
    back: pipes.Pipe
    closing: contextlib.ExitStack


@attrs.define
class DaemonLauncher:
    """In place of a new process, attaches to the daemon, which it starts if there is none."""

    group: str
    log: str  # the key of the config's log
    arguments: Sequence[str]  # of the mcpsup command that is the daemon
    on_shutdown: Callable[[], None]
    only: Sequence[str] = ()
    repeatable: RepeatableItems = attrs.Factory(RepeatableItems)
    _greeting: bytes = FIRST
    _is_over: bool = False

    @contextlib.asynccontextmanager
    async def __call__(self, config: ServerConfig, receiver: Receiver) -> AsyncIterator[Transport]:
        try:
            with trio.fail_after(config.connect_timeout):
                attached = await self._reach()
        except (OSError, trio.TooSlowError) as error:
            cause = f"the daemon cannot be reached: {printable(str(error)) or 'it is silent'}"
            await log_file.record_failure(self.log, f"mcpsup connect failed: {cause}")
            raise LaunchFailed(Failure(cause=cause)) from None
        self._greeting = AGAIN
        with attached.closing:
            limit = config.max_message_size
            yield _DaemonTransport(attached, limit, receiver, self.repeatable, self._end)

    def obstacle(self, config: ServerConfig) -> None:
        return None

    def login_stamp(self, config: ServerConfig) -> object:
        return None

    def _end(self) -> None:
        self._is_over = True
        self.on_shutdown()

    async def _reach(self) -> _DaemonLink:
        """Daemons are tried and started under a lock, so that a race starts only one."""
        base, tried, has_started = sockets.make_folder() / self.group, set[Path](), False
        errors = base.with_suffix(".err")
        while not self._is_over:
            async with locked(base) as lock:
                for path in await local_sockets.sweep(
                    {*base.parent.glob(f"{base.name}-*.shared")} - tried
                ):
                    tried.add(path)
                    if attached := await self._knock(path):
                        return attached
                if has_started:
                    said = errors.read_text("utf-8", "replace").splitlines()
                    stderr = tuple(map(printable, said[-10:]))
                    raise LaunchFailed(Failure(cause="the daemon ended at once", stderr=stderr))
                await succession.wait_for_predecessors(base)
                await self._start(lock, errors)
                has_started = True
        raise OSError("it has been shut down")

    async def _knock(self, path: Path) -> _DaemonLink | None:
        """With pipes of its own, since a daemon that we give up on may yet wake and read them."""
        folder = os.path.realpath(".")
        hello = {"environment": dict(os.environ), "folder": folder, "only": list(self.only)}
        with contextlib.ExitStack() as stack, trio.move_on_after(_PATIENCE) as waiting:
            there = stack.enter_context(contextlib.closing(pipes.Pipe(outgoing=True)))
            back = stack.enter_context(contextlib.closing(pipes.Pipe()))
            with contextlib.suppress(OSError, trio.BrokenResourceError):
                link = await daemons.hand_over(path, self._greeting, there, back)
                stack.callback(local_sockets.close, link)
                await link.send_all(json.dumps(hello).encode() + b"\n")
                if await link.receive_some(1) == WELCOME:
                    return _DaemonLink(link, there, back, stack.pop_all())
        if waiting.cancelled_caught and await self._is_frozen(path):
            succession.depose(path)
        return None

    async def _is_frozen(self, path: Path) -> bool:
        """It may have been we who stood still. A live daemon hangs up on an empty greeting."""
        with (
            trio.move_on_after(_SECOND_LOOK),
            contextlib.suppress(OSError, trio.BrokenResourceError),
        ):
            async with await local_sockets.connect(path) as stream:
                await stream.send_eof()
                await stream.receive_some(1)
            return False
        return True

    async def _start(self, lock: int, errors: Path) -> None:
        # It has no markers: it is nobody's child, and outlives us.
        env = {k: v for k, v in os.environ.items() if not k.startswith(MARKER_PREFIX)}
        arguments = ["-P", "-m", "mcpsup", *self.arguments, f"--lock={lock}"]
        await daemons.start(arguments, env, errors, lock)


class _DaemonTransport:
    """Messages to and from the daemon, over the two pipes that it was handed."""

    pid = marker = None
    stray_stdout = ()
    has_session = True

    def __init__(
        self,
        attached: _DaemonLink,
        limit: int,
        receiver: Receiver,
        repeatable: RepeatableItems,
        on_shutdown: Callable[[], None],
    ) -> None:
        self._link = attached.link
        self._back = attached.back
        self._input = TrackedPipe(attached.there)
        self._splitter = LineSplitter(limit)
        self._receiver = receiver
        self._repeatable = repeatable
        self._on_shutdown = on_shutdown
        self._scope = trio.CancelScope()
        self._open: dict[object, tuple[int, str]] = {}  # each request's receipt and method, by id
        self._returned: set[int] = set()
        attached.back.make_reads_nonblocking()

    @property
    def backlog(self) -> int:
        return self._input.writer.backlog

    def redact(self, text: str) -> str:
        return text

    def send(self, message: Json) -> int:
        receipt = self._input.send(message)
        if "method" in message and "id" in message:
            self._open[message["id"]] = receipt, message["method"]
        elif message.get("method") == "notifications/cancelled":
            self._open.pop(message["params"]["requestId"], None)
        return receipt

    def was_read(self, receipt: int) -> bool:
        return receipt not in self._returned and self._input.was_read(receipt)

    def withdraw(self, receipt: int) -> bool:
        return receipt in self._returned

    def take_back(self, receipt: int) -> bool:
        return False  # the daemon applies the filters

    def accept_tools(self, tools: dict[str, Json]) -> dict[str, Json]:
        return tools

    async def memory(self) -> int:
        return 0

    def stop(self, *, gently: bool) -> None:
        self._scope.cancel()

    async def run(self) -> Failure:
        with self._scope:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._input.writer.run, self._receiver.on_drained)
                nursery.start_soon(self._read)
                with contextlib.suppress(trio.BrokenResourceError):
                    if await self._link.receive_some(1) == SHUTDOWN:
                        self._on_shutdown()
                        await self._link.receive_some(1)
                nursery.cancel_scope.cancel()
        self._input.take_back()
        await self._input.settled()
        self._deliver(pipes.read_waiting(self._back.reading))
        return Failure(cause="the daemon has ended, or an edit has sent this client to another")

    async def _read(self) -> None:
        while chunk := await pipes.read_chunk(self._back.reading):
            self._deliver(chunk)

    def _deliver(self, chunk: bytes) -> None:
        for line in self._splitter.feed(chunk):
            message = messages.parse(line)
            if isinstance(message, Response):
                self._repeatable.learn(self._open.pop(message.id, (0, ""))[1], message.result)
            elif isinstance(message, Notification) and message.method == RETURNED:
                self._returned.add(self._open.pop(message.params["id"], (-1, ""))[0])
            if not isinstance(message, list):
                self._receiver.on_message(message)
