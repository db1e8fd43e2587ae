"""The owner of one server: its mailbox, its state, and one worker after another."""

import copy
import math
import random
from typing import Final, Literal

import attrs
import trio

from mcpsup.client.handshake import ServerInfo, VersionNegotiator
from mcpsup.config.model import ServerConfig
from mcpsup.errors import Closed, Error
from mcpsup.observe.events import Draining, ServerEnded, StateChanged
from mcpsup.observe.states import (
    AT_REST,
    COMING_UP,
    OFF,
    RUNNING,
    TAKES_CALLS,
    TRANSITIONS,
    State,
)
from mcpsup.observe.stats import CallStats
from mcpsup.observe.status import ServerStatus, explain
from mcpsup.protocol.codec import Json
from mcpsup.protocol.revisions import Kind
from mcpsup.supervision import monitors
from mcpsup.supervision.call import Call
from mcpsup.supervision.call_queue import CallQueue
from mcpsup.supervision.list_refresher import GAP, Refresh
from mcpsup.supervision.restart import STEADY, Decision, History, decide
from mcpsup.supervision.roots import RootsHabits
from mcpsup.supervision.standby import Standby
from mcpsup.supervision.subscriptions import Subscriptions
from mcpsup.supervision.worker import Worker, WorkerContext
from mcpsup.text import megabytes, printable
from mcpsup.transports.base import (
    Failure,
    LoginNeeded,
    SessionLost,
    WrongTransport,
    internal_failure,
)

# A lazy server that was started only to learn its catalog stops again if no call comes this soon.
LEARNING_STAY: Final = 10
# Nobody waits for a first start once its backoff has grown to this.
_HOPELESS_BACKOFF: Final = 1
_PAUSE_AFTER_BUG: Final = 1
_LOGIN_POLL: Final = 0.5
# Which calls a server that is leaving finishes first. "all" includes those that wait.
Finish = Literal["none", "running", "all"]
_LEAST_MAILBOX: Final = 8192  # the queue keeps the configured limit, which a reload may raise


class Actor:
    """Supervises one configured server.

    Calls arrive in its mailbox and wait in its `CallQueue`. Its `run` task starts a `Worker`, waits
    for that to end, and asks the restart policy what comes next. A command such as `stop` changes
    the state at once, and `run` then works towards that state.
    """

    _nursery: trio.Nursery

    def __init__(
        self, config: ServerConfig, context: WorkerContext, stats: CallStats, habits: RootsHabits
    ) -> None:
        self.config = config
        self.habits = habits
        self._context = context
        capacity = max(config.max_queue + config.max_concurrency, _LEAST_MAILBOX)
        self._mailbox, self._mail = trio.open_memory_channel[Call](capacity)
        self.queue = CallQueue(
            config,
            context.clients,
            context.emit,
            self.why_not_ready,
            context.rules,
        )
        self.subscriptions = Subscriptions(config.name, context.clients)
        self.stats = stats
        self._negotiator = VersionNegotiator(config.protocol)
        self._history = History()
        self._worker: Worker | None = None
        self._standby = Standby(
            lambda spare: self._nursery.start_soon(spare.live),
            lambda: self._new_worker(attrs.evolve(self._negotiator)),
        )
        self._due = math.inf  # when the next start is
        self._waiting = trio.CancelScope()  # for that
        self._monitoring = trio.CancelScope()
        self._is_restart = False
        self._is_learning = False
        self._is_leaving = False  # it finishes the calls that it has, and then stops
        self._login_stamp: object = None
        self._start_duration: float | None = None
        self._closing = False
        self.retired = False
        self.ended = trio.Event()
        self.predecessors: list[trio.Event] = []  # the `ended` of those that it must not run beside
        self.state = self._resting_state
        self.first_start = False
        self.known: ServerInfo | None = None  # from its latest start, or from a saved catalog
        self.last_failure: Failure | None = None

    # Commands. They bypass the mailbox and change the state at once; `run` follows it.

    def begin(self) -> None:
        """Do as its `start` setting says."""
        is_lazy = self.config.start == "lazy" and not self.config.problem
        if is_lazy and self.known is not None and self.state in (State.STOPPED, State.IDLE):
            self._move(State.IDLE)
        elif self.config.start != "manual" or self.config.problem:
            self.start(to_learn=is_lazy)
            if self.state is State.STARTING:
                self._context.start_limiter.join(self)

    def start(self, *, to_learn: bool = False) -> None:
        self.hurry()
        self._is_learning = to_learn
        self._monitoring.cancel()
        if (
            not self.retired
            and not self.config.is_off
            and State.STARTING in TRANSITIONS[self.state]
        ):
            self.first_start = not self.has_started and self.state is not State.IDLE
            self._history = History()
            self._move(State.STARTING, delay=0)

    def hurry(self) -> None:
        """Someone is waiting for it, so it need not wait for its turn."""
        self._context.start_limiter.skip_line(self)

    def stop(self, *, drain: bool = False) -> None:
        """With `drain`, the calls that are running finish first. All others are refused."""
        if self.state not in AT_REST:
            self._end_worker(drain=drain)
            self._move(State.STOPPING)

    def restart(self, *, drain: bool = False) -> None:
        """With `drain`, the calls that are running finish first. New ones wait either way."""
        self._standby.drop()
        if self.state not in RUNNING:
            self._end_worker(drain=drain)  # which a stop may still be draining
            self.start()
        elif not self._is_leaving:
            self._replace(drain=drain)

    def retire(self, finish: Finish = "none", *, closing: bool = False) -> None:
        """Stop for good: `run` returns when the server is gone."""
        self.retired, self._closing = True, closing
        self._leave() if finish == "all" else self.stop(drain=finish == "running")
        self._waiting.cancel()

    def roots_changed(self, *, is_ours: bool) -> None:
        self._standby.roots_changed(is_ours=is_ours)
        if self._worker is not None:
            self._worker.roots_changed(is_ours=is_ours)

    @property
    def given_roots(self) -> list[Json] | None:
        """The roots of ours that it gets; None if it gets its client's."""
        return self._context.clients.given_roots(self.config.name)

    async def until_roots_apply(self) -> None:
        """A process that is yet to be ready gets no call before it has them, either."""
        if (worker := self._worker) is not None and worker.ready_at is not None:
            await worker.roots.until_open()

    def reconfigure(self, config: ServerConfig) -> None:
        old, self.config, self.queue.config = self.config, config, config
        self._is_leaving = False
        self._is_learning &= config.start == "lazy"
        # One that someone has stopped stays so.
        was_waiting = old.start == "manual" or self.state is State.IDLE
        is_wanted = old.is_off or (was_waiting and old.start != config.start)
        if config.launch != old.launch:
            self._negotiator = VersionNegotiator(config.protocol)
            self.habits.forget()
        if config.launch != old.launch or not config.standby:
            self._standby.drop()
        if self.state in OFF and self.state is not self._resting_state:
            self._move(State.STOPPED)
        if config.is_off:
            self._leave()
        elif old.problem and config.start == "manual" and not config.problem:
            self.stop()  # nobody has started it: it was only shown as failed
        elif config.launch != old.launch and self.state in RUNNING:
            self._replace(drain=True)
        elif self.state not in RUNNING and (is_wanted or (config.problem and was_waiting)):
            self.begin()
        elif config.launch != old.launch and self.state not in (State.STOPPING, State.STOPPED):
            self.start(to_learn=config.start == "lazy")
        elif self._worker is not None and not self._worker.planned:
            self._worker.reconfigure(config)
            self._standby.reconfigure(config)
        self._monitoring.cancel()

    def post(self, call: Call) -> None:
        timeout = self.config.health.timeout if call.is_probe else self.config.timeout
        call.hand_to(self.queue, timeout=timeout, max_timeout=self.config.max_timeout)
        if self._is_leaving:
            call.end(self.refusal())
            return
        try:
            self._mailbox.send_nowait(call)
        except trio.WouldBlock:
            call.end(self.queue.overloaded())
        except trio.ClosedResourceError:
            call.end(self.refusal())

    def use(self, kind: Kind, *, fresh_for: float = GAP) -> Refresh | None:
        """The refresh that a user of this list may want to wait for."""
        refresher = self._worker and self._worker.refresher
        ready = self.state is State.READY
        return refresher.use(kind, fresh_for=fresh_for) if refresher and ready else None

    def announced(self, kind: Kind) -> Refresh | None:
        """The refresh that will bring in a change which the server has announced."""
        refresher = self._worker and self._worker.refresher
        return refresher.announced(kind) if refresher and self.state is State.READY else None

    def refresh(self) -> list[Refresh]:
        refresher = self._worker and self._worker.refresher
        return refresher.request_all() if refresher and self.state is State.READY else []

    @property
    def has_started(self) -> bool:
        return self._start_duration is not None

    @property
    def server_info(self) -> ServerInfo | None:
        """What the server said of itself in its latest handshake."""
        return (self._worker and self._worker.server_info) or self.known

    def refusal(self) -> Error:
        if self._closing:
            return Closed()
        return self.queue.did_not_run(
            "needs_auth" if self.state is State.NEEDS_AUTH else "unavailable"
        )

    def why_not_ready(self) -> str:
        state = self._resting_state if self._is_leaving else self.state
        return explain(state, self.last_failure, self._due - trio.current_time())

    def status(self) -> ServerStatus:
        worker, server_info = self._worker, self.server_info
        transport = worker.transport if worker else None
        ready_at = worker.ready_at if worker else None
        return ServerStatus(
            name=self.config.name,
            state=self.state,
            pid=transport.pid if transport else None,
            standby_pid=self._standby.pid,
            detached_pids=self._context.detached.pids(self.config.name),
            restarts=self.stats.restarts,
            uptime=None if ready_at is None else trio.current_time() - ready_at,
            start_duration=self._start_duration,
            revision=server_info.revision if server_info else None,
            identity=copy.deepcopy(server_info.identity) if server_info else {},
            capabilities=copy.deepcopy(server_info.capabilities) if server_info else {},
            instructions=server_info.instructions if server_info else "",
            running=len(self.queue.running),
            waiting=self.queue.waiting,
            calls=self.stats.outcomes.total(),
            failed_calls=self.stats.failures,
            latency=self.stats.latency,
            stray_stdout=transport.stray_stdout if transport else (),
            last_failure=self.last_failure,
        )

    async def run(self) -> None:
        async with trio.open_nursery() as self._nursery:
            self._nursery.start_soon(self._take_mail)
            monitoring = await self._nursery.start(self._run_monitors)
            while not (self.retired and self.state in AT_REST):
                try:
                    await self._step()
                except Exception as error:
                    self._recover(internal_failure(error))
            self._mailbox.close()
            monitoring.cancel()
        self.ended.set()

    async def _take_mail(self) -> None:
        async for call in self._mail:
            try:
                if self.state not in TAKES_CALLS:
                    call.end(self.refusal())
                elif not call.ended:
                    if self.state is not State.READY or self._is_learning:
                        self.start()
                    self.queue.admit(call)
            except Exception as error:
                # The call stays wherever it got to, and its deadline still holds.
                self.last_failure = internal_failure(error)
                self.restart()

    async def _step(self) -> None:
        if self.state is State.STOPPING:
            self._move(State.STOPPED)
        elif self.state is State.STOPPED and self.config.is_off:
            self._move(self._resting_state)
        elif trio.current_time() < self._due:
            with trio.move_on_at(self._due) as self._waiting:
                await trio.sleep_forever()
        elif self.state is State.NEEDS_AUTH:
            self._due = trio.current_time() + _LOGIN_POLL
            if self._context.launch.login_stamp(self.config) != self._login_stamp:
                self.start()
        elif self.state is State.FAILED:
            self._is_restart = True
            self._move(State.STARTING, delay=0)
        elif self.config.problem:
            failure = Failure(cause=printable(self.config.problem.message))
            self._follow(Decision(State.FAILED, math.inf), failure)
        elif self.predecessors:
            with trio.CancelScope() as self._waiting:
                await self.predecessors[-1].wait()
                self.predecessors.pop()
        elif self._context.start_limiter.is_waiting(self):
            await self._context.start_limiter.wait(self)
        else:
            await self._run_worker()

    def _new_worker(self, negotiator: VersionNegotiator) -> Worker:
        return Worker(
            self.config,
            self._context,
            self.queue,
            self.subscriptions,
            negotiator,
            self.habits,
            self._on_ready,
            self._on_outdated,
        )

    async def _run_worker(self) -> None:
        self.stats.restarts += self._is_restart
        self._is_restart = False
        self._login_stamp = self._context.launch.login_stamp(self.config)
        spare = self._standby.take()
        worker = spare.worker if spare else self._new_worker(self._negotiator)
        self._worker = worker
        worker.go_on_duty()
        failure = await (spare.end() if spare else worker.run())
        self._worker = None
        if self._is_leaving:
            self.stop()
        if (
            worker.planned
            or worker.choked_on_probe
            or isinstance(failure, WrongTransport)
            or self.state not in RUNNING
        ):
            self.queue.detach(failure)
            if self.state not in TAKES_CALLS:
                self.queue.refuse_waiting(self.refusal)
            return
        decision = self._decide(failure, worker.ready_at)
        if decision.state is State.RESTARTING and self._standby.exists:
            # The standby takes over at once, and it is its successor that waits.
            self._standby.not_before = trio.current_time() + decision.delay
            decision = attrs.evolve(decision, delay=0)
        self._follow(decision, failure)

    async def _run_monitors(self, task_status: trio.TaskStatus[trio.CancelScope]) -> None:
        """Run the drain, idle, memory and standby monitors. Restart them on each state change."""
        with trio.CancelScope() as whole:
            task_status.started(whole)
            while True:
                try:
                    async with trio.open_nursery() as nursery:
                        self._monitoring = nursery.cancel_scope
                        self._start_monitors(nursery)
                        await trio.sleep_forever()
                except Exception as error:
                    self.last_failure = internal_failure(error)
                    self.stop() if self._is_leaving else self.restart()
                    await trio.sleep(_PAUSE_AFTER_BUG)

    def _start_monitors(self, nursery: trio.Nursery) -> None:
        config, worker = self.config, self._worker
        if worker is None:
            return
        if self._is_leaving or worker.planned:
            nursery.start_soon(self._drain, worker)
        elif self.state is State.READY:
            limit = None if config.stateful else config.idle_stop
            if self._is_learning:
                limit = min(limit or LEARNING_STAY, LEARNING_STAY)
            if limit:
                nursery.start_soon(self._stop_when_idle, limit)
            if config.max_memory:
                nursery.start_soon(self._replace_when_large, worker, config.max_memory)
            if config.standby:
                nursery.start_soon(self._standby.keep, config.restart)

    async def _drain(self, worker: Worker) -> None:
        queue = self.queue
        await trio.lowlevel.checkpoint()  # for the calls in the mailbox
        if self._is_leaving:
            await queue.until(lambda: not queue.running if worker.planned else queue.is_empty)
            self.stop()
        else:
            await queue.until(lambda: not queue.running)
            worker.stop()

    async def _stop_when_idle(self, limit: float) -> None:
        await monitors.until_idle(self.queue, self.subscriptions, limit)
        await trio.lowlevel.checkpoint_if_cancelled()
        self._move(State.IDLE)
        self._stop_worker()

    async def _replace_when_large(self, worker: Worker, limit: int) -> None:
        assert worker.transport is not None
        size = await monitors.until_too_large(self.queue, worker.transport, limit)
        await trio.lowlevel.checkpoint_if_cancelled()
        cause = f'it grew to {megabytes(size)}, past its "maxMemory" of {megabytes(limit)}'
        self.last_failure = Failure(cause=cause)
        worker.warn(f"{cause}; restarting it between calls")
        self._replace(drain=True)

    def _replace(self, *, drain: bool) -> None:
        self._history = History()
        self._end_worker(drain=drain)
        self._move(State.RESTARTING, delay=0)

    def _end_worker(self, *, drain: bool) -> None:
        if drain and self._worker is not None and self._announce_drain():
            self._worker.planned = True
            self.queue.pause()
        else:
            self._stop_worker()

    def _announce_drain(self) -> bool:
        """Whether there is anything to wait for."""
        if calls := tuple(call.target for call in self.queue.running):
            self._context.emit(Draining(server=self.config.name, calls=calls))
        return bool(calls)

    def _leave(self) -> None:
        self._standby.drop()
        if self._worker is None or self.state not in RUNNING:
            self.stop(drain=True)
        else:
            self._announce_drain()
            self._is_leaving = True
        self._monitoring.cancel()
        self._waiting.cancel()

    def _stop_worker(self) -> None:
        if self._worker is not None:
            self._worker.stop()

    @property
    def _resting_state(self) -> State:
        if self.config.untrusted:
            return State.UNTRUSTED
        return State.DISABLED if self.config.disabled else State.STOPPED

    def _decide(self, failure: Failure, ready_at: float | None) -> Decision:
        now = trio.current_time()
        uptime = None if ready_at is None else now - ready_at
        if isinstance(failure, LoginNeeded):
            return Decision(State.NEEDS_AUTH, _LOGIN_POLL)
        # A session that was of some use has only expired. One that never is counts as a crash.
        was_of_use = uptime is not None and (self.queue.served or uptime >= STEADY)
        if isinstance(failure, SessionLost) and was_of_use:
            return Decision(State.RESTARTING, 0, self._history)
        return decide(
            self.config.restart,
            self._history,
            now=now,
            uptime=uptime,
            clean=failure.exit_status == 0,
            chance=random.random(),
        )

    def _on_ready(self, worker: Worker) -> None:
        self.known = worker.server_info
        self._start_duration = trio.current_time() - worker.launched
        self._move(State.READY)

    def _on_outdated(self) -> None:
        self.stop(drain=True) if self._is_leaving else self.restart(drain=True)

    def _follow(self, decision: Decision, failure: Failure) -> None:
        self._history, self.last_failure = decision.history, failure
        self.first_start &= decision.delay < _HOPELESS_BACKOFF
        is_scheduled = decision.delay != math.inf and decision.state is not State.NEEDS_AUTH
        self._context.emit(
            ServerEnded(
                server=self.config.name,
                failure=failure,
                retry_in=decision.delay if is_scheduled else None,
                gave_up=decision.state is State.FAILED,
            )
        )
        self.queue.detach(failure)
        self._move(decision.state, delay=decision.delay)

    def _recover(self, failure: Failure) -> None:
        """After a bug in this actor, carry on as after a crash of its server."""
        self._worker = None
        if self.state in RUNNING and not self._is_leaving:
            self._follow(Decision(State.RESTARTING, _PAUSE_AFTER_BUG), failure)
        else:
            if self._is_leaving:
                self.stop()
            self.queue.detach(failure)
            self.queue.refuse_waiting(self.refusal)

    def _move(self, state: State, *, delay: float = math.inf) -> None:
        previous = self.state
        assert state is previous or state in TRANSITIONS[previous], (previous, state)
        self.state, self._due = state, trio.current_time() + delay
        self._is_restart = state is State.RESTARTING or (self._is_restart and state in COMING_UP)
        self.first_start &= state in COMING_UP
        self._is_leaving &= state in RUNNING
        self._waiting.cancel()
        self._monitoring.cancel()
        if state is not State.STARTING:
            self._context.start_limiter.leave(self)
        if state not in RUNNING:
            self._standby.drop()
        if state not in TAKES_CALLS:
            self.queue.refuse_waiting(self.refusal)
        if state is not previous:
            transport = self._worker.transport if self._worker else None
            pid = transport.pid if transport else None
            self._context.emit(
                StateChanged(server=self.config.name, state=state, previous=previous, pid=pid)
            )
