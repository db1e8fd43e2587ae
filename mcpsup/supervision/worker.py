"""One process of a server, or one connection to it, from its start to its end."""

import random
from typing import TYPE_CHECKING, Final, NoReturn

import trio

from mcpsup.client.connection import Connection
from mcpsup.client.exchange import Exchange
from mcpsup.client.handshake import HandshakeFailed, ServerInfo
from mcpsup.client.negotiator import ClientProfile, VersionNegotiator
from mcpsup.config.model import ServerConfig
from mcpsup.observe.events import ProbeMissed, ServerHung, Warned
from mcpsup.protocol.revisions import KINDS, TOOLS
from mcpsup.supervision import messages, worker_failures
from mcpsup.supervision.before_stop import call_before_stop
from mcpsup.supervision.context import Context
from mcpsup.supervision.health import error_matching
from mcpsup.supervision.health.hangs import HealthMonitor, Work, no_work
from mcpsup.supervision.health.session_work import Calls
from mcpsup.supervision.health.unread_calls import UnreadCalls
from mcpsup.supervision.lifecycle.events import Broken, Outdated
from mcpsup.supervision.list_refresher import ListRefresher, Refresh
from mcpsup.supervision.releases.fallback import WorkerStart
from mcpsup.supervision.roots_gate import RootsGate
from mcpsup.supervision.server_messages import ServerMessages
from mcpsup.supervision.setup.held_lists import HeldLists
from mcpsup.supervision.setup.process_setup import ProcessSetup, SetupContext
from mcpsup.supervision.worker_context import WorkerContext
from mcpsup.supervision.worker_secrets import WorkerSecrets
from mcpsup.text import printable, shorten
from mcpsup.transports.base import (
    Failure,
    LaunchFailed,
    LoginNeeded,
    Transport,
    WrongTransport,
    internal_failure,
)

if TYPE_CHECKING:
    from mcpsup.supervision.health.tool_probe import ToolProbe

_RESTORE_WAIT: Final = 5


class Worker:
    """Launches a server, makes the handshake, reads its lists, and watches its health.

    A worker is used once: a restart makes a new one. It runs in a task of its own, and tells the
    actor of all that happens by messages. The actor sends the calls, on the worker's connection.
    """

    def __init__(
        self,
        number: int,
        config: ServerConfig,
        context: Context,
        parent: WorkerContext,
        negotiator: VersionNegotiator,
    ) -> None:
        self.number = number
        self._config = config
        self._context = context
        self._parent = parent
        self._negotiator = negotiator
        self._secrets = WorkerSecrets(context.launch)
        self._serving = trio.CancelScope()
        self._watching = trio.CancelScope()
        self._on_duty = trio.Event()  # until then it is a standby, and touches nothing shared
        self._verdict: Failure | None = None  # why it ended its server itself
        self.roots: RootsGate | None = None  # from its handshake on
        self.probe: ToolProbe | None = None  # once it serves with a health tool
        self._takes_calls = False
        self._has_listed = False
        self.start = WorkerStart(config, parent.starts)
        self._is_ready = trio.Event()
        self._lists = HeldLists(parent.publish)
        self._unchecked: Refresh | None = None  # of tools that are locked, and said to have changed
        self.setup = ProcessSetup(config, self._setup_context())
        self.launched = trio.current_time()
        self.login_stamp = context.launch.login_stamp(config)
        self.ready_at: float | None = None
        self.connection: Connection | None = None
        self.transport: Transport | None = None
        self.profile: ClientProfile | None = None  # once its handshake has begun
        self.server_info: ServerInfo | None = None
        self.refresher: ListRefresher | None = None
        self.is_ending = False
        self.has_fallback = False  # it has failed, but another era, transport or release may work

    # What the actor can tell it.

    def go_on_duty(self) -> None:
        self._on_duty.set()
        self._watching.cancel()
        self.launched = trio.current_time() if self.server_info else self.launched

    def reconfigure(self, config: ServerConfig) -> None:
        """Take on settings that need no new launch."""
        config = self._secrets.in_calls(config)
        if config.health != self._config.health:
            self._watching.cancel()
        self._config = config
        self.setup.reconfigure(config)

    def roots_changed(self, *, is_ours: bool) -> None:
        """One that has not begun its handshake will get the new ones anyway."""
        if self.roots is not None:
            self.roots.on_change(is_ours=is_ours)

    def inspect_answer(self, exchange: Exchange) -> None:
        """After an error that `restart.onError` names, it takes no more calls."""
        if pattern := error_matching.matching_pattern(self._config.restart.on_error, exchange):
            asked_for = exchange.caller.route.name if exchange.method == "tools/call" else None
            failure = worker_failures.gave_named_error(asked_for or exchange.method, pattern)
            self._report_broken(failure, has_worked=True)

    def stop(self) -> None:
        if self.connection is not None:
            self._parent.sessions.note_leaving(self.connection)
        self._serving.cancel()
        self._secrets.stop()
        self._leave_duty()

    # What others can ask of it.

    @property
    def pid(self) -> int | None:
        return self.transport.pid if self.transport else None

    @property
    def stray_stdout(self) -> tuple[str, ...]:
        lines = self.transport.stray_stdout if self.transport else ()
        return tuple(map(self._parent.setup_log.secrets.mask, lines))

    @property
    def is_known_to_work(self) -> bool:
        """It has its roots and its setup, and its health tool, if it has one, has answered."""
        has_passed = self.probe is not None and self.probe.has_passed
        return self._is_prepared and (has_passed or self._config.health.tool is None)

    def accepts_calls(self) -> bool:
        if self.probe is not None and self.probe.has_last_slot():
            return False
        return self._takes_calls and self._is_prepared and self._unchecked is None

    @property
    def _is_prepared(self) -> bool:
        return self.roots is not None and not self.roots.is_closed() and self.setup.is_current

    def calls_elsewhere(self) -> Calls:
        """Those that other sessions have sent to its server."""
        if self.connection is None or not self._config.url:
            return {}
        return self._parent.sessions.beside(self.connection)

    async def until_roots_apply(self) -> None:
        """A process that is yet to be ready gets no call before it has them, either."""
        if self.roots is not None and self.ready_at is not None:
            await self.roots.until_open()

    async def until_set_up(self) -> None:
        await self.until_roots_apply()
        await self._parent.queue.until(lambda: self.setup.is_current)

    async def probe_with_tool(self) -> NoReturn:
        """A monitor that calls its health tool. The verdict comes as news of the worker."""
        from mcpsup.supervision.health.tool_probe import ToolProbe

        if self.connection is not None and not self.is_ending:
            probe = self.probe or ToolProbe(self, self.connection, self._parent.queue)
            self.probe = probe
            failure = await probe.until_failed(self._config)
            self._report_broken(failure, has_worked=probe.has_passed)
        await trio.sleep_forever()

    def warn(self, message: str) -> None:
        self._context.emit(Warned(server=self._config.name, message=self.quote(message)))

    def quote(self, text: str) -> str:
        """Text that holds a server's own words, made fit for a log."""
        text = printable(self._parent.setup_log.secrets.mask(text[:10_000]))
        return shorten(self.transport.redact(text) if self.transport else text, 1000)

    # Its life.

    async def run(self) -> None:
        """Reports how it ended, once nothing of it is left. A bug in here is one more way."""
        owner = ServerMessages(self, self._config.name, self._context, self._parent, self._on_duty)
        connection = self.connection = Connection(owner)
        secrets = self._parent.setup_log.secrets
        self._context.connections.add(connection, lambda: self._config, secrets)
        try:
            failure = await self._live(connection)
        except Exception as error:
            failure = internal_failure(error)
        self._leave_duty()
        if self.refresher is not None:
            self.refresher.close()
        if (transport := self.transport) and transport.marker and transport.pid:
            self._context.detached.look_for(self._config.name, transport.marker, transport.pid)
        self.has_fallback |= isinstance(failure, WrongTransport) and self._verdict is None
        failure = worker_failures.with_verdict(self.setup.masked(failure), self._verdict)
        failure = self.setup.finish(failure, is_servers_fault=not self._serving.cancel_called)
        if self._config.sandbox and not self._serving.cancel_called:
            from mcpsup.transports.sandbox import denials

            failure = denials.explained(failure, self._config.sandbox, self._config.cwd)
        if self.ready_at is None and not self._serving.cancel_called:
            failure = worker_failures.could_not_start(failure, self._config)
            failure = await self._consider_release(failure)
        self.start.on_end()
        self.refresher = self.roots = self.probe = None  # they refer back to it
        self._context.connections.remove(connection)
        connection.release(failure.cause)
        self._report(messages.Ended(failure))

    async def _consider_release(self, failure: Failure) -> Failure:
        if self.has_fallback:
            self.start.repeat()
        elif self._on_duty.is_set():
            has_run = bool(self.profile or failure.signal) or failure.exit_status is not None
            is_in_server = has_run and not self._has_listed
            failure = await self.start.on_failure(failure, is_in_server=is_in_server)
            self.has_fallback = self.start.is_retried
        return failure

    async def _live(self, connection: Connection) -> Failure:
        try:
            if self._config.secrets:
                await self._secrets.fetch(self._config)
                self._config = self._secrets.in_calls(self._config)
                self.setup.reconfigure(self._config)
            async with (
                self.start.launch(self._secrets.launch, connection) as transport,
                trio.open_nursery() as nursery,
            ):
                self.transport = transport
                connection.open(transport, nursery)
                nursery.start_soon(self._serve, connection)
                failure = await transport.run()
                self._takes_calls = False
                if not self._serving.cancel_called:
                    choked = self._negotiator.reconsider(connection)
                    self.has_fallback = choked and self._verdict is None
                nursery.cancel_scope.cancel()
            return failure
        except LaunchFailed as error:
            return error.failure
        finally:
            self._takes_calls = False
            connection.close()
            if self.roots is not None:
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
                self._leave_duty()
                nursery.cancel_scope.cancel()
        is_up = self.ready_at is not None or (self.server_info and not self._on_duty.is_set())
        gently = bool(is_up) and self._verdict is None
        if gently and self._config.before_stop and self._on_duty.is_set():
            await call_before_stop(connection, self._config.before_stop)
        connection.transport.stop(gently=gently)

    async def _negotiate(self, connection: Connection) -> Failure | None:
        parent = self._parent
        with trio.move_on_at(self.launched + self._config.connect_timeout):
            try:
                await parent.clients.until_introduced()
                self.profile = parent.clients.profile
                self.roots = RootsGate(
                    connection,
                    parent.queue,
                    parent.roots_history,
                    parent.clients.has_roots,
                    self.on_drained,
                )
                self.server_info = await self._negotiator.negotiate(connection, self.profile)
            except HandshakeFailed as error:
                cause = f"it refused the handshake ({error})"
                return self._refusal(cause, needs_auth=error.needs_auth)
            return None
        return worker_failures.too_slow("the handshake", self._config)

    async def _stand_by(self, connection: Connection) -> Failure | None:
        while not self._on_duty.is_set():
            if (silence := await self._watch(connection, no_work)) is not None:
                return worker_failures.hung(silence)
        return None

    async def _list(self, connection: Connection, nursery: trio.Nursery) -> Failure | None:
        assert self.server_info is not None
        timeout, publish = self._config.connect_timeout, self._parent.publish
        with trio.move_on_at(self.launched + timeout):
            # This clears what only an earlier worker offered, and makes the server info known.
            for kind in KINDS:
                publish(Refresh(kind, items=None if kind in self.server_info.kinds else {}))
            if self.setup.has_work and self._context.rules.listed_tools(self._config.name):
                self._lists.hold()
            self.refresher = ListRefresher(connection, self.server_info, timeout, self._on_listing)
            if failed := await self.refresher.start(nursery):
                return self._refusal(str(failed.error), needs_auth=failed.needs_auth)
            self._has_listed = True
            await self._restore_subscriptions(connection, is_final=not self.setup.has_work)
            return None
        return worker_failures.too_slow("the first listing", self._config)

    def _on_listing(self, refresh: Refresh) -> None:
        self._lists.publish(refresh)
        if refresh is self._unchecked:
            self._unchecked = None
            self.on_drained()

    async def _restore_subscriptions(self, connection: Connection, *, is_final: bool) -> None:
        self._report(messages.Listed(connection, restored := trio.Event(), is_final))
        with trio.move_on_after(_RESTORE_WAIT):
            await restored.wait()

    async def _work(self, connection: Connection, nursery: trio.Nursery) -> Failure:
        def on_setup_failure(failure: Failure) -> None:
            if self.ready_at is not None and not isinstance(failure, LoginNeeded):
                # Its running calls may finish.
                self._report_broken(failure, has_worked=True, is_session_only=self._config.is_guest)
                return
            self._verdict = failure
            self._leave_duty()
            nursery.cancel_scope.cancel()

        nursery.start_soon(self._keep_roots)
        work = no_work if self._context.policy.times_own_calls else self._calls_at_work
        with (
            self._parent.sessions.showing(connection, work if self._config.url else no_work),
            self.setup.following(connection, nursery, on_setup_failure),
        ):
            if not self.setup.is_current:
                await self.setup.until_started()
                await self._list_again()
                await self._restore_subscriptions(connection, is_final=True)
            await self.start.on_ready(self.pid)
            await self._lists.release()
            await trio.lowlevel.checkpoint_if_cancelled()
            self.ready_at, self._takes_calls = trio.current_time(), True
            self._report(messages.BecameReady())
            self._is_ready.set()
            while (silence := await self._watch(connection, work)) is None or self._owner_judges():
                pass
        self._context.emit(ServerHung(server=self._config.name, silence=silence))
        return worker_failures.hung(silence)

    def _owner_judges(self) -> bool:
        """A process that hangs is one failure, however many sessions it has."""
        assert self.connection is not None
        first_probe = self.connection.last_heard + self._config.health.interval
        return self._config.is_guest and self._parent.is_owner_silent_since(first_probe)

    async def _list_again(self) -> None:
        """The setup may have changed its tools, as a login does."""
        assert self.refresher is not None and self.server_info is not None
        if not self.server_info.feature("tools", "listChanged"):
            await self.relist_tools()
        elif refresh := self.refresher.announced(TOOLS):
            await refresh.done.wait()

    async def _keep_roots(self) -> None:
        assert self.roots is not None
        await self.roots.run(lambda: self._parent.clients.asks_roots_in_calls)
        if self.ready_at is None:  # its setup must not run with the old ones either
            self.setup.stop_waiting()
            await self._is_ready.wait()
        self._takes_calls = False
        self._report(Outdated())
        self.roots.release()

    async def _watch(self, connection: Connection, work: Work) -> float | None:
        """For how long it was silent, once it is hung. None if the watch is to begin afresh."""
        assert self.server_info is not None
        listing = self.server_info.kinds[0].method
        with trio.CancelScope() as self._watching:
            unread = UnreadCalls(self._parent.queue, connection, work)
            watch = HealthMonitor(
                self._config.health,
                connection,
                listing,
                work,
                self.calls_elsewhere,
                unread.until_stuck,
                self.on_miss,
            )
            return await watch.until_hung()
        return None

    def _leave_duty(self) -> None:
        self.is_ending, self._takes_calls = True, False
        if self._on_duty.is_set():
            self._context.cache.forget(self._config.name)

    def _calls_at_work(self) -> dict[int, float]:
        work = sent.work() if (sent := self._parent.queue.sent) else {}
        return dict(sorted((work | self.setup.work()).items()))

    def _setup_context(self) -> SetupContext:
        parent, context = self._parent, self._context
        return SetupContext(
            log=parent.setup_log,
            rules=context.rules,
            on_start=context.policy.on_start,
            clients=parent.clients,
            running=lambda: parent.queue.running,
            until=parent.queue.until,
            until_roots_apply=self._until_setup_may_run,
            listed_tools=lambda: self._lists.tools,
            quote=self.quote,
            on_current=self.on_drained,
        )

    async def _until_setup_may_run(self) -> None:
        """For ever, if it cannot be given the current roots, or has ended."""
        if self.roots is not None:
            await self.roots.until_open()
        if self.is_ending or (self._is_ready.is_set() and not self._takes_calls):
            await trio.sleep_forever()

    def on_miss(self, method: str) -> None:
        self._context.emit(ProbeMissed(server=self._config.name, method=method))

    def _report_broken(
        self, failure: Failure, *, has_worked: bool, is_session_only: bool = False
    ) -> None:
        assert self.ready_at is not None
        self._takes_calls, now = False, trio.current_time()
        if not is_session_only:
            self._parent.on_broken()
        uptime = now - self.ready_at if has_worked else None
        self._report(
            Broken(
                failure=failure,
                now=now,
                uptime=uptime,
                chance=random.random(),
                is_session_only=is_session_only,
            )
        )

    def _refusal(self, cause: str, *, needs_auth: bool) -> Failure:
        return (
            LoginNeeded(cause=cause) if needs_auth else worker_failures.refused(self.quote(cause))
        )

    def _report(self, news: messages.WorkerNews) -> None:
        self._parent.post(messages.FromWorker(self.number, news))

    # What its server's messages ask of it.

    def hold_calls(self, lists: ListRefresher) -> None:
        """Until the new list is in. More changes do not prolong that, or it might never end."""
        self._unchecked = self._unchecked or lists.announced(TOOLS)

    async def relist_tools(self) -> None:
        if self.refresher is not None and self.server_info and TOOLS in self.server_info.kinds:
            await self.refresher.request(TOOLS).done.wait()

    def on_drained(self) -> None:
        self._report(messages.Unblocked())
