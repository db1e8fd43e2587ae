"""One process of a server, or one connection to it, from its start to its end."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Final

import attrs
import trio

from mcpsup.catalog.cache import ResourceCache
from mcpsup.client.connection import Connection
from mcpsup.client.exchange import Exchange
from mcpsup.client.handshake import HandshakeFailed, ServerInfo, VersionNegotiator
from mcpsup.config.model import ServerConfig
from mcpsup.errors import ServerError
from mcpsup.observe.events import (
    Event,
    LogMessage,
    ProbeMissed,
    ServerHung,
    ServerOutput,
    Warned,
)
from mcpsup.protocol import repair
from mcpsup.protocol.codec import Json, as_text
from mcpsup.protocol.revisions import KINDS, RESOURCES
from mcpsup.rate_limit import RateLimit
from mcpsup.supervision.call import Call, Client, Question
from mcpsup.supervision.call_queue import CallQueue, SendRules
from mcpsup.supervision.clients import NO_ADDRESSEE, ClientRegistry
from mcpsup.supervision.detached import DetachedProcesses
from mcpsup.supervision.health import HealthMonitor, Work, no_work
from mcpsup.supervision.list_refresher import ListRefresher, Refresh
from mcpsup.supervision.roots import RootsGate, RootsHabits
from mcpsup.supervision.start_limiter import StartLimiter
from mcpsup.supervision.subscriptions import Subscriptions
from mcpsup.text import printable, quoted, seconds, shorten
from mcpsup.transports.base import (
    Failure,
    Launcher,
    LaunchFailed,
    LoginNeeded,
    Stream,
    Transport,
    Unanswered,
    internal_failure,
)

BEFORE_STOP_WAIT: Final = 10


@attrs.frozen
class WorkerContext:
    """What an actor and its workers need from the supervisor."""

    launch: Launcher
    clients: ClientRegistry
    cache: ResourceCache
    emit: Callable[[Event], None]
    publish: Callable[[CallQueue, Refresh], Awaitable[None]]  # the queue tells whose it is
    rules: SendRules
    start_limiter: StartLimiter
    detached: DetachedProcesses


class Worker:
    """Launches a server, makes the handshake, reads its lists, and watches its health.

    A worker is used once: a restart makes a new one. It also takes all that its server sends
    unasked, such as questions and log messages, and finds the client that each is for.
    """

    roots: RootsGate  # set as soon as it runs

    def __init__(
        self,
        config: ServerConfig,
        context: WorkerContext,
        queue: CallQueue,
        subscriptions: Subscriptions,
        negotiator: VersionNegotiator,
        habits: RootsHabits,
        on_ready: Callable[["Worker"], None],
        on_outdated: Callable[[], None],
    ) -> None:
        self._config = config
        self._context = context
        self._queue = queue
        self._subscriptions = subscriptions
        self._negotiator = negotiator
        self._habits = habits
        self._own_logs = RateLimit(burst=100, rate=10)
        self._refusals = RateLimit(burst=5, rate=1 / 30)
        self._on_ready = on_ready
        self._on_outdated = on_outdated
        self._serving = trio.CancelScope()
        self._verdict: Failure | None = None  # why we ended it, if it was not planned
        self._on_duty = trio.Event()  # until then it is a standby, and touches nothing shared
        self._watching = trio.CancelScope()
        self.launched = trio.current_time()
        self.ready_at: float | None = None
        self.transport: Transport | None = None
        self.server_info: ServerInfo | None = None
        self.refresher: ListRefresher | None = None
        self.planned = False
        self.is_ending = False
        self.choked_on_probe = False
        self._has_offered = False  # its capabilities

    def go_on_duty(self) -> None:
        self._on_duty.set()
        self._watching.cancel()
        self.launched = trio.current_time() if self.server_info else self.launched

    def reconfigure(self, config: ServerConfig) -> None:
        """Take on settings that need no new launch."""
        if config.health != self._config.health:
            self._watching.cancel()
        self._config = config

    def roots_changed(self, *, is_ours: bool) -> None:
        """One that has not begun its handshake will get the new ones anyway."""
        if self._has_offered:
            self.roots.on_change(is_ours=is_ours)

    def stop(self) -> None:
        self.planned = self.is_ending = True
        self._leave_duty()
        self._serving.cancel()

    def _leave_duty(self) -> None:
        if self._on_duty.is_set():
            self._queue.pause()
            self._context.cache.forget(self._config.name)

    async def run(self) -> Failure:
        """Returns how it ended, once nothing of it is left. A bug in here is one more way."""
        try:
            async with trio.open_nursery() as nursery:
                failure = await self._live(nursery)
                nursery.cancel_scope.cancel()
        except Exception as error:
            failure = internal_failure(error)
        self.is_ending = True
        self._leave_duty()
        if self._on_duty.is_set():
            self._subscriptions.connection = None
        if self.refresher is not None:
            self.refresher.close()
        if (transport := self.transport) and transport.marker and transport.pid:
            self._context.detached.look_for(self._config.name, transport.marker, transport.pid)
        if isinstance(self._verdict, LoginNeeded):
            failure = self._verdict
        elif self._verdict is not None:
            cause, remedy = self._verdict.cause, self._verdict.remedy
            failure = attrs.evolve(
                failure, cause=cause, remedy=remedy, exit_status=None, signal=None
            )
        if self.ready_at is None and not self.planned:
            advice = "Run its command in a terminal to see what it needs."
            remedy = failure.remedy or (advice if self._config.command else "")
            failure = attrs.evolve(
                failure, cause=f"could not start: {failure.cause}", remedy=remedy
            )
        return failure

    async def _live(self, nursery: trio.Nursery) -> Failure:
        connection = Connection(self, nursery)
        has_roots = partial(self._context.clients.has_roots, self._config.name)
        self.roots = RootsGate(connection, self._queue, self._habits, has_roots)
        try:
            async with self._context.launch(self._config, connection) as transport:
                self.transport = connection.transport = transport
                nursery.start_soon(self._serve, connection)
                failure = await transport.run()
                nursery.cancel_scope.cancel()
                if not self.planned:
                    choked = self._negotiator.reconsider(connection)
                    self.choked_on_probe = choked and self._verdict is None
                return failure
        except LaunchFailed as error:
            return error.failure
        finally:
            connection.close()
            self.roots.release()

    async def _serve(self, connection: Connection) -> None:
        with self._serving:
            async with trio.open_nursery() as nursery:
                self._verdict = (
                    await self._negotiate(connection)
                    or await self._stand_by(connection)
                    or await self._list(connection, nursery)
                    or await self._work(connection, nursery)
                )
                self.is_ending = True
                self._leave_duty()
                nursery.cancel_scope.cancel()
        is_up = self.ready_at is not None or (self.server_info and not self._on_duty.is_set())
        gently = bool(is_up) and self._verdict is None
        if gently and self._config.before_stop and self._on_duty.is_set():
            await self._call_before_stop(connection)
        connection.transport.stop(gently=gently)

    async def _negotiate(self, connection: Connection) -> Failure | None:
        with trio.move_on_at(self.launched + self._config.connect_timeout):
            try:
                capabilities = await self._context.clients.capabilities()
                self._has_offered = True
                self.server_info = await self._negotiator.negotiate(connection, capabilities)
            except HandshakeFailed as error:
                cause = f"it refused the handshake ({error})"
                return LoginNeeded(cause=cause) if error.needs_auth else self._refusal(cause)
            return None
        return self._too_slow("the handshake")

    async def _stand_by(self, connection: Connection) -> Failure | None:
        if self._on_duty.is_set():
            return None
        while not self._on_duty.is_set():
            if (silence := await self._watch(connection, no_work)) is not None:
                return _hung(silence)
        return None

    async def _list(self, connection: Connection, nursery: trio.Nursery) -> Failure | None:
        assert self.server_info is not None
        timeout = self._config.connect_timeout
        with trio.move_on_at(self.launched + timeout):
            # This clears what only an earlier worker offered, and makes the server info known.
            for kind in KINDS:
                await self._publish(
                    Refresh(kind, items=None if kind in self.server_info.kinds else {})
                )
            self.refresher = ListRefresher(connection, self.server_info, timeout, self._publish)
            if failed := await self.refresher.start(nursery):
                cause = str(failed.error)
                return LoginNeeded(cause=cause) if failed.needs_auth else self._refusal(cause)
            await self._subscriptions.restore(connection)
            return None
        return self._too_slow("the first listing")

    async def _work(self, connection: Connection, nursery: trio.Nursery) -> Failure:
        await trio.lowlevel.checkpoint_if_cancelled()
        self.ready_at = trio.current_time()
        self._on_ready(self)
        self._queue.attach(connection, self.roots.is_closed)
        nursery.start_soon(self._keep_roots)
        # A daemon is never too busy for a probe.
        work = no_work if self._config.is_daemon else self._queue.work
        while (silence := await self._watch(connection, work)) is None:
            pass
        self._context.emit(ServerHung(server=self._config.name, silence=silence))
        return _hung(silence)

    async def _keep_roots(self) -> None:
        await self.roots.run(lambda: self._context.clients.asks_roots_in_calls)
        self._queue.pause()
        self.roots.release()
        if not self.planned:
            self.warn("it takes its roots only at its start; restarting it between calls")
            self._on_outdated()

    async def _watch(self, connection: Connection, work: Work) -> float | None:
        """For how long it was silent, once it is hung. None if the watch is to begin afresh."""
        assert self.server_info is not None
        listing = self.server_info.kinds[0].method
        with trio.CancelScope() as self._watching:
            watch = HealthMonitor(self._config.health, connection, listing, work, self._on_miss)
            return await watch.until_hung()
        return None

    async def _call_before_stop(self, connection: Connection) -> None:
        tool = self._config.before_stop
        problem: str | None = f"gave no answer in {seconds(BEFORE_STOP_WAIT)}"
        with trio.move_on_after(BEFORE_STOP_WAIT):
            try:
                result = await connection.request("tools/call", {"name": tool, "arguments": {}})
                problem = "reported an error" if result.get("isError") else None
            except (ServerError, Unanswered) as error:
                problem = f"failed: {error}"
        if problem:
            self.warn(f"the beforeStop tool {quoted(tool)} {problem}")

    async def _publish(self, refresh: Refresh) -> None:
        await self._context.publish(self._queue, refresh)

    def _on_miss(self, method: str) -> None:
        self._context.emit(ProbeMissed(server=self._config.name, method=method))

    # What the connection needs from its owner.

    async def answer(self, method: str, params: Json, about: Exchange | None) -> Json:
        question = Question(self._config.name, method, params)
        per_request = about is not None and about.rounds > 0
        clients, calls = self._context.clients, self._causes(about)
        if method == "roots/list" and not per_request:
            with self.roots.asking(in_call=bool(calls)):
                calls = calls or await self._call_to_ask_in()
                return await clients.answer(question, calls, None, per_request=False)
        client = clients.addressee(self._suspects(about, calls))
        if client is None and self._refusals.take(trio.current_time()):
            self.warn(f"its {method} was refused: {NO_ADDRESSEE}")
        return await clients.answer(question, calls, client, per_request=per_request)

    async def _call_to_ask_in(self) -> list[Call]:
        """A modern client is asked for its roots in the answer to a call that waits for them."""
        clients = self._context.clients
        if clients.sole is not None:
            await clients.sole.introduced.wait()
        if not clients.asks_roots_in_calls:
            return []
        await self._on_duty.wait()
        await self._queue.until(lambda: self._queue.next_waiting)
        return list(filter(None, [self._queue.next_waiting]))

    def on_notification(self, method: str, params: Json, about: Exchange | None) -> None:
        if not self._on_duty.is_set():
            return
        if method == "notifications/resources/updated":
            self._context.cache.forget(self._config.name, str(params.get("uri")))
            self._subscriptions.on_updated(params)
        elif method == "notifications/message" and self.server_info is not None:
            self._on_log(repair.log_message(params), about, self.server_info.logs_per_request)
        elif method == "notifications/elicitation/complete":
            self._context.clients.on_visit_complete(self._config.name, params)
        elif self.refresher is not None:
            if method == RESOURCES.changed:
                self._context.cache.forget(self._config.name)
            self.refresher.on_notification(method)

    def _on_log(self, message: Json, about: Exchange | None, per_request: bool) -> None:
        suspects = self._suspects(about, calls := self._causes(about))
        if len(suspects) < 2:
            caller = self._context.clients.addressee(suspects)
            self._subscriptions.on_log(message, caller, calls, per_request=per_request)
        elif self._own_logs.take(trio.current_time()):
            data, logger = message["data"], message.get("logger")
            self._context.emit(
                LogMessage(
                    server=self._config.name,
                    severity=message["level"],
                    logger=logger and self._quote(logger),
                    data=self._quote(data if isinstance(data, str) else as_text(data)),
                )
            )

    def _suspects(self, about: Exchange | None, calls: list[Call]) -> set[Client]:
        """The clients that something from the server may concern."""
        if (about is not None and about.caller is not None) or not self._on_duty.is_set():
            return {call.client for call in calls}
        return self._queue.callers.suspects(calls)

    def _causes(self, about: Exchange | None) -> list[Call]:
        """The calls that may have caused something that the server sent."""
        if about is not None and about.caller is not None:
            return [about.caller]
        return self._queue.causes() if self._on_duty.is_set() else []

    def on_output(self, stream: Stream, line: str) -> None:
        self._context.emit(ServerOutput(server=self._config.name, stream=stream, line=line))

    def on_late_result(self, id: int) -> None:
        if self.ready_at is not None and not self.is_ending:  # the next worker uses the same ids
            self._queue.note_late_result(id)

    def on_drained(self) -> None:
        self._queue.send_waiting()

    def warn(self, message: str) -> None:
        message = self._quote(message)
        self._context.emit(Warned(server=self._config.name, message=message))

    def _quote(self, text: str) -> str:
        """Text that holds a server's own words, made fit for a log."""
        text = printable(text[:10_000])
        return shorten(self.transport.redact(text) if self.transport else text, 1000)

    def _too_slow(self, what: str) -> Failure:
        return Failure(
            cause=f"{what} was not done within {seconds(self._config.connect_timeout)}",
            remedy='Check that it is an MCP server, or raise "connectTimeout".',
        )

    def _refusal(self, cause: str) -> Failure:
        remedy = 'Check its settings and its version. If "protocol" is set, try "auto".'
        return Failure(cause=self._quote(cause), remedy=remedy)


def _hung(silence: float) -> Failure:
    return Failure(
        cause=f"it hung: nothing from it for {seconds(silence)}, and no answer to probes",
        remedy='If it is only slow, raise "health.timeout", or "timeout" for its long calls.',
    )
