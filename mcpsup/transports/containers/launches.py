"""Seeing to it that a server's container ends with its client, and before its successor starts."""

import contextlib
import os
import secrets
import time
from collections import Counter, defaultdict, deque
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Final, TypeVar, cast

import trio
from msgspec import Struct

from mcpsup.config.model import ServerConfig
from mcpsup.platform import programs
from mcpsup.platform.containers.engine import Cleanup, Engine, EngineError, EngineTimeout
from mcpsup.platform.containers.watcher import MARKER_PREFIX, Watcher
from mcpsup.platform.guardian import Guardian
from mcpsup.platform.process import Process
from mcpsup.text import printable, shorten
from mcpsup.transports.base import Failure, LaunchFailed, Receiver
from mcpsup.transports.containers import command_line, names
from mcpsup.transports.local import environment
from mcpsup.transports.local.containers import container_command
from mcpsup.transports.redaction import Redactor

T = TypeVar("T")

ENGINE_WAIT: Final = 5  # seconds for which a stop or a start waits for the engine
# A client that fails this soon, while its engine refuses us too, has not reached that engine.
# Nor has a slower one whose server said nothing, if the engine refused us just before it as well.
_AT_ONCE: Final = 2
_RUN_FAILED: Final = 125  # the client's exit status when the engine has said no
_REMEMBERED: Final = 4  # unfinished cleanups of one server. Their watchers go on regardless.


class _FirstMessage:
    """A receiver that also tells of its server's first message."""

    def __init__(self, receiver: Receiver, tell: Callable[[], None]) -> None:
        self._receiver = receiver
        self._tell = tell
        self.has_come = False
        self.on_message = self._until_first

    def __getattr__(self, name: str) -> Any:
        return getattr(self._receiver, name)

    def _until_first(self, message: Any) -> bool:
        if is_message := self._receiver.on_message(message):
            self.on_message = self._receiver.on_message
            if not self.has_come:  # a batch has more
                self.has_come = True
                self._tell()
        return is_message


class ContainerLaunch(Struct):
    """One run of a server's command."""

    args: tuple[str, ...]  # to use in place of the entry's
    receiver: Receiver  # likewise, for its transport
    client: Process | None = None  # once it has been started


class ContainerLaunches:
    """Labels the container of each launch, has it watched, and ends it when the launch ends."""

    def __init__(self, guardian: Guardian) -> None:
        self._guardian = guardian
        self._claims = Counter[tuple[str, str | None]]()  # in use, with their servers' names
        self._unfinished = defaultdict[str, deque[Watcher]](lambda: deque(maxlen=_REMEMBERED))

    @contextlib.asynccontextmanager
    async def open(
        self,
        config: ServerConfig,
        executable: str,
        env: Mapping[str, str],
        receiver: Receiver,
    ) -> AsyncIterator[ContainerLaunch]:
        """Start the client inside this context, and end it there."""
        id = secrets.token_hex(8)
        command, label = [executable, *config.args], f"mcpsup.launch.{id}=1"
        if (run := command_line.label(command, label)) is None:
            yield ContainerLaunch(config.args, receiver)
            return
        redact = Redactor(config, env)
        was_refused = not await self._finish_earlier(config.name, redact)
        if self._claims[config.name, run.claim]:  # by a replica, a standby or a predecessor
            run = command_line.label(command, label, f"-{id[:8]}") or run
        with self._claiming(config.name, run.claim):
            cleanup = await _in_thread(lambda: _prepare(run, label, config, env))
            marker = MARKER_PREFIX + id.upper()
            watcher = await _in_thread(lambda: Watcher(cleanup, marker))
            self._guardian.watch(marker)
            first = _FirstMessage(receiver, watcher.note_started)
            launch = ContainerLaunch(tuple(run.command[1:]), cast("Receiver", first))
            began = time.monotonic()
            try:
                yield launch
            finally:
                is_early = time.monotonic() - began < _AT_ONCE or (
                    was_refused and not first.has_come
                )
                status = launch.client.reap() if launch.client else 0
                error = await _in_thread(lambda: _end(watcher, run, status, is_early))
                self._guardian.forget(marker)
                if error is not None:
                    self._unfinished[config.name].append(watcher)
                    receiver.warn(
                        f"its container may still be running: {_quote(error, redact)}. "
                        f"mcpsup keeps trying to end it. Its label is {label}."
                    )

    @contextlib.contextmanager
    def _claiming(self, server: str, claim: str | None) -> Iterator[None]:
        if claim is not None:
            self._claims[server, claim] += 1
        try:
            yield
        finally:
            self._claims -= Counter([(server, claim)])

    async def _finish_earlier(self, server: str, redact: Redactor) -> bool:
        """Raise LaunchFailed while the engine is too slow to end a container of this server.

        False if it refuses us, which holds nothing up. If it is down the start fails by itself, and
        a rule of sudo that allows only `run` must not keep a server from ever restarting.
        """
        unfinished = self._unfinished.get(server, deque())
        for watcher in list(unfinished):
            try:
                await _in_thread(partial(_try_again, watcher))
            except EngineTimeout as error:
                cause = f"its previous container may still be running: {_quote(error, redact)}"
                remedy = f"Check the engine. The container's label is {watcher.cleanup.label}."
                raise LaunchFailed(Failure(cause=cause, remedy=remedy)) from None
            except EngineError:
                return False
            if watcher in unfinished:
                unfinished.remove(watcher)
        return True


def _prepare(
    run: command_line.Labelled, label: str, config: ServerConfig, env: Mapping[str, str]
) -> Cleanup:
    """Free the container's name and cidfile, and describe its cleanup."""
    container = container_command(config)
    # What is only passed on to the container is most likely a secret.
    passed_on = container.variables if container else ()
    env = {
        name: value
        for name, value in env.items()
        if name not in passed_on or environment.passes_by_default(name)
    }
    program, *rest = run.engine
    folder = Path(config.cwd)
    # docker need not be beside docker-compose.
    found = programs.find(program, folder, env) or programs.find(Path(program).name, folder, env)
    engine = Engine([found or program, *rest], run.script, config.cwd, env)
    cidfile = run.cidfile and str(folder / run.cidfile)
    if run.claim is not None:
        names.free(engine, run.claim, run.name, cidfile, ENGINE_WAIT)
    if cidfile and os.path.lexists(cidfile):
        cidfile = None
    return Cleanup(engine, label, run.removes, cidfile, time.time() + config.connect_timeout)


def _end(
    watcher: Watcher, run: command_line.Labelled, status: int | None, is_early: bool
) -> EngineError | None:
    """End the container of a client that has exited. What cannot be done is left to the watcher."""
    try:
        was_found = watcher.cleanup.run(ENGINE_WAIT)
    except EngineError as error:
        never_reached = status is not None and 0 < status < 128 and is_early
        # An attached client succeeds only once its container has. A script's status proves nothing.
        has_exited = status == 0 and run.script is None and not run.detaches
        if isinstance(error, EngineTimeout) or not (never_reached or has_exited):
            watcher.take_over()
            return error
    else:
        is_young = time.time() < watcher.cleanup.starting_until
        if is_young and not was_found and status not in (0, _RUN_FAILED):
            watcher.take_over()  # the engine may be creating it yet
            return None
    watcher.dismiss()
    return None


def _try_again(watcher: Watcher) -> None:
    if not watcher.has_succeeded:
        watcher.cleanup.run(ENGINE_WAIT)
        watcher.dismiss()


def _quote(error: EngineError, redact: Redactor) -> str:
    return shorten(printable(redact(str(error))), 300).rstrip(".")


async def _in_thread(function: Callable[[], T]) -> T:
    """It cannot be cancelled. With its own limiter, a stuck engine holds up no other server."""
    with trio.CancelScope(shield=True):
        return await trio.to_thread.run_sync(function, limiter=trio.CapacityLimiter(1))
    raise AssertionError("nothing cancels that scope")
