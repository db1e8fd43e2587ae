"""One copy of a server: its lifecycle, its queue of calls, and one worker after another."""

import itertools
import math
import random
from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import partial

import attrs
import trio
from msgspec import Struct, field

from mcpsup.client.connection import Connection
from mcpsup.client.handshake import ServerInfo
from mcpsup.client.negotiator import VersionNegotiator
from mcpsup.config.model import ServerConfig
from mcpsup.errors import CallFailed, Closed, Error
from mcpsup.observe import states
from mcpsup.observe.states import COMING_UP, RUNNING, TAKES_CALLS, State
from mcpsup.observe.stats import CallStats
from mcpsup.observe.status import explain
from mcpsup.protocol.codec import Json
from mcpsup.supervision import call_failures, messages, monitors
from mcpsup.supervision.call_queue import CallQueue
from mcpsup.supervision.client_delivery import ClientDelivery
from mcpsup.supervision.client_registry import ClientRegistry
from mcpsup.supervision.context import Context
from mcpsup.supervision.event_publisher import EventPublisher
from mcpsup.supervision.health.session_work import SessionWork
from mcpsup.supervision.lifecycle import actions, events, phases, transitions
from mcpsup.supervision.list_refresher import ListRefresher, Refresh
from mcpsup.supervision.pools.concurrency_limit import ConcurrencyLimit
from mcpsup.supervision.pools.guests import Guests
from mcpsup.supervision.releases.fallback import ChildStarts, ReleaseFallback
from mcpsup.supervision.roots_gate import RootsHistory
from mcpsup.supervision.setup.setup_log import SetupLog
from mcpsup.supervision.standby import Standby
from mcpsup.supervision.subscriptions import Subscriptions
from mcpsup.supervision.unknown_notifications import UnknownNotifications
from mcpsup.supervision.worker import Worker
from mcpsup.supervision.worker_context import WorkerContext
from mcpsup.transports.base import Failure, ProcessGone, ReachesUrl, UrlType


class ForChild(Struct, frozen=True):
    """A message in an actor's mailbox that is for one of its children."""

    child: "Child"
    message: messages.ChildMessage


class ChildContext(Struct, frozen=True):
    """What an actor gives to each of its children."""

    send: Callable[[ForChild], object]  # to its mailbox
    spawn: Callable[[Callable[[], Awaitable[None]]], None]  # a task in its nursery
    stats: CallStats
    roots_history: RootsHistory
    fallback: ReleaseFallback
    predecessors: Sequence[trio.Event]  # the ends of the actors that it must not run beside
    limit: ConcurrencyLimit  # for all sessions of a remote server
    setup_log: SetupLog  # shared by the children that serve the same clients
    sessions: SessionWork = field(default_factory=SessionWork)
    guests: Guests = field(default_factory=Guests)


class ChildOwner(Struct, frozen=True):
    """What a child tells its pool."""

    on_change: Callable[["Child"], None]  # of the phase
    # Its start has come to an end, good or bad, and its waiting calls may yet be moved.
    on_start: Callable[["Child", Failure | None], None]
    # It gets no other worker, by plan or not, and its waiting calls may yet be moved.
    on_crash: Callable[["Child", bool], None]
    on_too_large: Callable[["Child", str], None]  # it wants a successor, for this cause
    modern_taker: Callable[[], Callable[[messages.Submit], None] | None]
    publish: Callable[["Child", Refresh], None]


class Child:
    """Runs one copy of a server, and outlives its restarts. The name is that of OTP's supervisors.

    It has no task of its own: its actor calls it, for one message at a time. It turns each message
    into an event for the lifecycle, and carries out the actions that come back.
    """

    def __init__(
        self,
        config: ServerConfig,
        context: Context,
        parent: ChildContext,
        owner: ChildOwner,
        clients: ClientRegistry,
        subscriptions: Subscriptions,
        known: ServerInfo | None = None,
    ) -> None:
        self.config = config
        self.clients = clients
        self.queue = CallQueue(
            config, context, clients, self._post, self.why_not_ready, owner.modern_taker
        )
        self.subscriptions = subscriptions
        self.standby = Standby()
        self.worker: Worker | None = None
        self.phase: phases.Phase = phases.Stopped(transitions.resting_state(config))
        self.state = phases.state_of(self.phase)
        self.known = known  # from its latest start, or from a saved catalog
        self.start_duration: float | None = None  # of its latest start
        self.url_type: UrlType | None = None  # likewise
        self.last_failure: Failure | None = None
        self.was_given_up = False  # it has failed, and only tries again after each cooldown
        self.events = EventPublisher(config.name, context.emit)
        self.on_handled: Callable[[Child, messages.ChildMessage], None] | None = None
        self._context = context
        self._shares_limit = False  # with the other sessions of a remote server
        self._parent = parent
        self._owner = owner
        self._guests = parent.guests
        self._delivery = ClientDelivery(
            config.name, context, clients, self.queue, self.subscriptions
        )
        self._for_workers = WorkerContext(
            self._post,
            partial(owner.publish, self),
            self.queue,
            clients,
            parent.roots_history,
            parent.setup_log,
            ChildStarts(parent.fallback),
            parent.sessions,
            parent.guests.note_broken,
            parent.guests.is_owner_silent_since,
        )
        self.negotiator = self._new_negotiator()
        self._notifications = UnknownNotifications()
        self._numbers = itertools.count(1)
        self._monitors: list[trio.CancelScope] = []

    @property
    def takes_calls(self) -> bool:
        return self.state in TAKES_CALLS and not isinstance(self.phase, phases.DrainingAll)

    @property
    def pid(self) -> int | None:
        return self.worker.pid if self.worker else None

    @property
    def server_info(self) -> ServerInfo | None:
        """What its server said of itself in the latest handshake."""
        return (self.worker and self.worker.server_info) or self.known

    @property
    def has_session(self) -> bool:
        """Whether its server keeps one for the connection that has just become ready."""
        worker = self.worker
        assert worker and worker.transport and worker.connection
        return worker.transport.has_session and not worker.connection.modern

    @property
    def refresher(self) -> ListRefresher | None:
        return self.worker.refresher if self.worker and self.state is State.READY else None

    def refusal(self) -> Error:
        """What a call gets that is not taken."""
        if isinstance(goal := phases.goal(self.phase), phases.Retired) and goal.is_closing:
            return Closed()
        if self.state is State.NEEDS_AUTH:
            return call_failures.did_not_run(self.config.name, self.why_not_ready(), "needs_auth")
        return call_failures.did_not_run(self.config.name, self.why_not_ready())

    def why_not_ready(self) -> str:
        if (speaker := self._guests.speaker_for(self)) is not self:
            return speaker.why_not_ready()
        if isinstance(self.phase, phases.DrainingAll):
            return explain(transitions.resting_state(self.config), self.last_failure, math.inf)
        goal = phases.goal(self.phase)
        due = goal.due if isinstance(goal, phases.Failed) else math.inf
        words = self._context.policy.how_to_start
        # No start can help an entry that is wrong, or a server that has left.
        can_start = not self.config.problem and not isinstance(goal, phases.Retired)
        how = words(self.config.name) if words and can_start else None
        return explain(self.state, self.last_failure, due - trio.current_time(), how)

    # Messages for the server as a whole, which the actor passes on.

    def admit(self, submit: messages.Submit) -> None:
        if submit.reply.is_done:
            return
        if not self.takes_calls:
            submit.reply.set(self.refusal())
            return
        if not isinstance(self.phase, phases.Ready) or self.phase.attempt.list_only:
            self.step(events.Wake())
        if self.config.is_guest:
            self._guests.on_call()
        request, undo = submit.request, None
        if request.method == "resources/subscribe":
            # Before it is sent, or another client's leaving could end it under this one.
            try:
                self.subscriptions.subscribe(request.client, submit.route.name, request.target)
            except CallFailed as refusal:
                submit.reply.set(refusal)
                return
            undo = partial(
                self.subscriptions.on_subscribe_failed, request.client, submit.route.name
            )
        self.queue.admit(submit, undo)
        if self._shares_limit:
            self._parent.limit.update(self.queue, self.config.max_concurrency)

    def reconfigure(self, config: ServerConfig) -> None:
        old, self.config = self.config, config
        self.queue.reconfigure(config)
        if is_relaunch := config.launch != old.launch:
            self.negotiator = self._new_negotiator()
            if self.state not in RUNNING:
                self.known = self.url_type = None
        if is_relaunch or not config.standby:
            self.standby.drop()
        self.step(events.Configured(old))
        if isinstance(self.phase, phases.Launching | phases.Ready):
            for worker in self._workers():
                worker.reconfigure(config)
        self.restart_monitors()
        self.refuse_forbidden()

    def pass_on(self, method: str, params: Json) -> None:
        self._notifications.send(method, params, self._connection)

    def reopen(self) -> None:
        """Replace a worker whose handshake does not suit the clients as they now are."""
        worker, profile = self.worker, self.clients.profile
        if worker and worker.profile and self.negotiator.would_differ(worker.profile, profile):
            self.negotiator.forget_era()
            self.step(events.Reopen())

    def succeed(self, old: "Child") -> None:
        """Take the place of a child that is about to end. To everyone else, that is a restart."""
        self.queue.continue_from(old.queue)
        self.last_failure = old.last_failure
        old.events.shows_states, self.events.shows_states = False, True
        via = State.RESTARTING if old.state in RUNNING else State.STARTING
        self.events.changed([old.state, *states.path(old.state, via), State.READY], self.pid)

    def refuse_forbidden(self) -> None:
        self.queue.refuse_forbidden()
        self.check_drained()

    def roots_changed(self, *, is_ours: bool) -> None:
        for worker in self._workers():
            worker.roots_changed(is_ours=is_ours)

    # Messages from its own calls, workers and monitors.

    def handle(self, message: messages.ChildMessage) -> None:
        if isinstance(message, messages.FromWorker):
            if self.worker is not None and message.number == self.worker.number:
                self._on_news(self.worker, message.news)
            else:
                self._on_standby_news(message.number, message.news)
        elif isinstance(message, messages.FromMonitor):
            if not message.scope.cancel_called:
                self._on_finding(message.finding)
        else:
            self.queue.handle(message)
        if self._shares_limit:
            self._parent.limit.update(self.queue, self.config.max_concurrency)
        if self.config.is_guest:
            self._guests.note_use(self)
        if self.on_handled is not None:
            self.on_handled(self, message)
        self.check_drained()

    def recover(self, failure: Failure) -> None:
        """After a bug, which may have struck halfway through the handling of a worker's end."""
        self.last_failure, now = failure, trio.current_time()
        self.step(events.Faulted(failure, now))
        if self.worker is None:
            self.step(events.WorkerEnded(failure=failure, now=now))

    def _on_news(self, worker: Worker, news: messages.WorkerNews) -> None:
        match news:
            case messages.Notified():
                self._delivery.on_notification(news, worker)
            case messages.Unblocked():
                self._notifications.flush(self._connection)
                self.queue.handle(news)
            case messages.Asked():
                self._delivery.on_question(news.input_request, worker)
            case messages.AskEnded():
                self.queue.timers.close_question(news.input_request)
            case messages.AnsweredLate() if self.queue.sent is not None:
                self.queue.sent.note_late_answer(news, self.config.timeout)
            case messages.Listed():
                self.subscriptions.restore(news.connection, news.restored, is_final=news.is_final)
            case messages.BecameReady():
                self._owner.on_start(self, None)
                self.step(events.WorkerReady())
            case events.Outdated() | events.Broken():
                self._guests.pass_on(self, news)
            case messages.Ended():
                self._on_ended(worker, news.failure)

    def _on_standby_news(self, number: int, news: messages.WorkerNews) -> None:
        """Also of one that has been dropped, and has yet to end."""
        spare = self.standby.worker
        if isinstance(news, messages.Asked):
            self._delivery.on_question(news.input_request, None)
        elif isinstance(news, messages.Ended) and spare is not None and spare.number == number:
            self.standby.on_ended(news.failure, self.config.restart)
            self.restart_monitors()

    def _on_ended(self, worker: Worker, failure: Failure) -> None:
        self.worker, now = None, trio.current_time()
        self.subscriptions.detach(worker.connection)
        if worker.start.changes_release:  # a broken one has taught nothing about eras
            self.negotiator = self._new_negotiator()
        if calls := self._guests.in_flight(self, worker):
            failure = attrs.evolve(failure, calls=calls)
        if isinstance(failure, ProcessGone):
            self._guests.on_process_gone(self, calls)
        elif worker.ready_at is None and isinstance(self.phase, phases.Launching):
            self._owner.on_start(self, failure)
        self.step(
            events.WorkerEnded(
                failure=failure,
                now=now,
                uptime=None if worker.ready_at is None else now - worker.ready_at,
                served=self.queue.served,
                has_fallback=worker.has_fallback,
                has_standby=self.standby.is_usable,
                login_stamp=worker.login_stamp,
                chance=random.random(),
            )
        )

    def _on_finding(self, finding: events.Event | messages.StandbyDue) -> None:
        if isinstance(finding, messages.StandbyDue):
            self.standby.keep(self._start_worker(attrs.evolve(self.negotiator)))
            return
        before = self.phase
        # A call may have been ahead of this in the mailbox.
        if not isinstance(finding, events.Unused) or self._is_unused_since(finding.since):
            self.step(finding)
        if self.phase == before:
            self.restart_monitors()

    def _is_unused_since(self, time: float) -> bool:
        is_unused = self.queue.is_empty and self.queue.last_used == time
        return is_unused and not self._guests.are_in_use(self)

    def check_drained(self) -> None:
        phase = self.phase
        is_drained = (isinstance(phase, phases.DrainingAll) and self.queue.is_empty) or (
            isinstance(phase, phases.DrainingRunning) and not self.queue.has_running
        )
        if is_drained and not self._guests.hold_up(self):
            self.step(events.Drained())

    # The lifecycle.

    def step(self, event: events.Event) -> None:
        prior = transitions.PriorStarts(self.start_duration is not None, self.known is not None)
        old, previous = self.phase, self.state
        was_ending = phases.goal(old) is not old
        self.phase, to_do = transitions.step(old, event, self.config, prior)
        self.state = phases.state_of(self.phase)
        is_fresh = isinstance(event, events.Start | events.Restart | events.Configured)
        is_retrying = self.was_given_up and self.state in COMING_UP and not is_fresh
        self.was_given_up = is_retrying or self.state is State.FAILED
        for action in to_do:
            self._tell(action) if isinstance(action, actions.Report) else self._perform(action)
        if isinstance(event, events.WorkerEnded | events.Broken) and not self.takes_calls:
            self._owner.on_crash(self, was_ending)
        if self.phase != old:
            self._on_new_phase(previous)

    def _perform(self, action: actions.Change) -> None:
        match action:
            case actions.Launch():
                self._guests.on_launch(self)
                self._parent.stats.restarts += action.is_restart and not self.config.is_guest
                self.worker = self.standby.take() or self._start_worker(self.negotiator)
                self.worker.go_on_duty()
            case actions.Attach() if (worker := self.worker) and worker.connection:
                self._attach(worker, worker.connection)
            case actions.PauseQueue():
                self.queue.pause()
            case actions.StopWorker() if self.worker is not None:
                self.worker.stop()
            case actions.Detach():
                self.queue.detach(action.failure)
            case actions.QueueForStart():
                self._context.start_limiter.join(self)
            case actions.StartOutOfTurn():
                self._context.start_limiter.skip_line(self)
            case actions.DropStandby():
                self.standby.drop()
            case actions.DelayStandby():
                self.standby.delay(action.until)

    def _attach(self, worker: Worker, connection: Connection) -> None:
        self.known = worker.server_info
        self.url_type = worker.transport.type if isinstance(worker.transport, ReachesUrl) else None
        self.start_duration = trio.current_time() - worker.launched
        is_shared = self._context.sole_client is None and not self.config.stateful
        self._shares_limit = is_shared and bool(self.config.url)
        if self._shares_limit:
            self.queue.timers.progress = self._parent.limit.progress
        self._notifications.flush(connection)
        with_others = partial(self._accepts_beside_others, worker)
        has_others = self._shares_limit or self.config.is_guest
        accepts_calls = with_others if has_others else worker.accepts_calls
        self.queue.attach(connection, accepts_calls, worker.setup, worker.inspect_answer)

    def _tell(self, report: actions.Report) -> None:
        match report:
            case actions.ReportEnd(failure):
                self.last_failure = failure
                self.events.ended(report)
            case actions.ReportReplacement(cause, is_failure):
                self.last_failure = Failure(cause=cause) if is_failure else self.last_failure
                self.events.is_replaced(cause)
            case actions.AskForSuccessor(cause):
                self._owner.on_too_large(self, cause)
            case actions.ReportDrain():
                self.events.drains(self.queue.running)

    def _on_new_phase(self, previous: State) -> None:
        if self.state is not State.STARTING:
            self._context.start_limiter.leave(self)
        if self.state not in RUNNING:
            self.standby.drop()
        is_draining = isinstance(self.phase, phases.DrainingAll | phases.DrainingRunning)
        self.queue.timers.limit_tasks(self.queue.sent, is_draining=is_draining)
        if self.state not in TAKES_CALLS:
            self.queue.refuse_waiting(self.refusal)
        self.events.changed([previous, *states.path(previous, self.state)], self.pid)
        self.restart_monitors()
        self._guests.on_change(self)
        self._owner.on_change(self)
        self.check_drained()

    def restart_monitors(self) -> None:
        while self._monitors:
            self._monitors.pop().cancel()
        for monitor in self._wanted_monitors():
            self._monitors.append(scope := trio.CancelScope())
            self._parent.spawn(partial(monitors.run, monitor, scope, self._post))

    def _wanted_monitors(self) -> Iterator[monitors.Monitor]:
        config, context = self.config, self._context
        match self.phase:
            case phases.Waiting() if not self._guests.may_launch(self):
                pass
            case phases.Waiting(due=due) if not config.problem:
                predecessors = self._parent.predecessors
                yield partial(monitors.turn_comes, due, predecessors, context.start_limiter, self)
            case phases.Waiting(due=due) | phases.Failed(due) if due < math.inf:
                yield partial(monitors.time_comes, due)
            case phases.NeedsLogin(stamp):
                yield partial(monitors.someone_logs_in, context.launch, config, stamp)
            case phases.Ready(attempt) if self.worker is not None:
                if limit := monitors.idle_limit(config, attempt):
                    yield partial(monitors.goes_unused, self.queue, self.subscriptions, limit)
                if config.max_memory:
                    yield partial(monitors.grows_too_large, self.queue, self.worker, config)
                if config.health.tool:
                    yield self.worker.probe_with_tool
                if config.standby and self.standby.worker is None:
                    yield partial(monitors.standby_is_due, self.standby.not_before)

    def _accepts_beside_others(self, worker: Worker) -> bool:
        if not worker.accepts_calls() or self._guests.is_broken:
            return False
        limit = self.config.max_concurrency
        return not self._shares_limit or self._parent.limit.admits(self.queue, limit, self.resume)

    def resume(self) -> None:
        self.queue.handle(messages.Unblocked())
        self.check_drained()

    def _new_negotiator(self) -> VersionNegotiator:
        is_shared = self.clients.sole is None and not self.config.stateful
        has_both = self._context.policy.has_both_eras
        return VersionNegotiator.of(self.config, seeks_both=is_shared, has_both=has_both)

    def _start_worker(self, negotiator: VersionNegotiator) -> Worker:
        number = next(self._numbers)
        worker = Worker(number, self.config, self._context, self._for_workers, negotiator)
        self._parent.spawn(worker.run)
        return worker

    @property
    def _connection(self) -> Connection | None:
        is_ready = isinstance(self.phase, phases.Ready)
        return self.worker.connection if self.worker and is_ready else None

    def _workers(self) -> Iterator[Worker]:
        return filter(None, (self.standby.worker, self.worker))

    def _post(self, message: messages.ChildMessage) -> None:
        self._parent.send(ForChild(self, message))
