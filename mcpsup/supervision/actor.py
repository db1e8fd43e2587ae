"""The owner of one server: its mailbox, its state, and one generation after another."""

import copy
import math
import random
from typing import Final, Literal

import attrs
import trio

from mcpsup.client.handshake import Detector, Greeting
from mcpsup.config.model import ServerConfig
from mcpsup.errors import Closed, Error
from mcpsup.protocol.codec import Json
from mcpsup.protocol.revisions import Kind
from mcpsup.supervision import upkeep
from mcpsup.supervision.call import Call
from mcpsup.supervision.discovery import GAP, Round
from mcpsup.supervision.events import Draining, ServerEnded, StateChanged
from mcpsup.supervision.generation import Generation, Surroundings
from mcpsup.supervision.ledger import Ledger
from mcpsup.supervision.lifecycle import (
    AT_REST,
    COMING_UP,
    OFF,
    RUNNING,
    TAKES_CALLS,
    TRANSITIONS,
    State,
)
from mcpsup.supervision.restart import STEADY, Decision, History, decide
from mcpsup.supervision.roots import RootsHabits
from mcpsup.supervision.standby import Standby
from mcpsup.supervision.standing import Standing
from mcpsup.supervision.status import ServerStatus, explain
from mcpsup.supervision.tally import Tally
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
_LEAST_MAILBOX: Final = 8192  # the ledger keeps the configured limit, which a reload may raise


class Actor:
    _nursery: trio.Nursery

    def __init__(
        self, config: ServerConfig, surroundings: Surroundings, tally: Tally, habits: RootsHabits
    ) -> None:
        self.config = config
        self.habits = habits
        self._surroundings = surroundings
        capacity = max(config.max_queue + config.max_concurrency, _LEAST_MAILBOX)
        self._mailbox, self._mail = trio.open_memory_channel[Call](capacity)
        self.ledger = Ledger(
            config,
            surroundings.audience,
            surroundings.emit,
            self.why_not_ready,
            surroundings.rules,
        )
        self.standing = Standing(config.name, surroundings.audience)
        self.tally = tally
        self._detector = Detector(config.protocol)
        self._history = History()
        self._generation: Generation | None = None
        self._standby = Standby(
            lambda spare: self._nursery.start_soon(spare.live),
            lambda: self._new_generation(attrs.evolve(self._detector)),
        )
        self._due = math.inf  # when the next start is
        self._waiting = trio.CancelScope()  # for that
        self._tending = trio.CancelScope()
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
        self.known: Greeting | None = None  # from its latest start, or from a saved catalog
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
                self._surroundings.pace.join(self)

    def start(self, *, to_learn: bool = False) -> None:
        self.hurry()
        self._is_learning = to_learn
        self._tending.cancel()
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
        self._surroundings.pace.skip_line(self)

    def stop(self, *, drain: bool = False) -> None:
        """With `drain`, the calls that are running finish first. All others are refused."""
        if self.state not in AT_REST:
            self._end_generation(drain=drain)
            self._move(State.STOPPING)

    def restart(self, *, drain: bool = False) -> None:
        """With `drain`, the calls that are running finish first. New ones wait either way."""
        self._standby.drop()
        if self.state not in RUNNING:
            self._end_generation(drain=drain)  # which a stop may still be draining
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
        if self._generation is not None:
            self._generation.roots_changed(is_ours=is_ours)

    @property
    def given_roots(self) -> list[Json] | None:
        """The roots of ours that it gets; None if it gets its client's."""
        return self._surroundings.audience.given_roots(self.config.name)

    async def until_roots_apply(self) -> None:
        """A process that is yet to be ready gets no call before it has them, either."""
        if (generation := self._generation) is not None and generation.ready_at is not None:
            await generation.roots.until_open()

    def reconfigure(self, config: ServerConfig) -> None:
        old, self.config, self.ledger.config = self.config, config, config
        self._is_leaving = False
        self._is_learning &= config.start == "lazy"
        # One that someone has stopped stays so.
        was_waiting = old.start == "manual" or self.state is State.IDLE
        is_wanted = old.is_off or (was_waiting and old.start != config.start)
        if config.launch != old.launch:
            self._detector = Detector(config.protocol)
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
        elif self._generation is not None and not self._generation.planned:
            self._generation.reconfigure(config)
            self._standby.reconfigure(config)
        self._tending.cancel()

    def post(self, call: Call) -> None:
        timeout = self.config.health.timeout if call.is_probe else self.config.timeout
        call.hand_to(self.ledger, timeout=timeout, max_timeout=self.config.max_timeout)
        if self._is_leaving:
            call.end(self.refusal())
            return
        try:
            self._mailbox.send_nowait(call)
        except trio.WouldBlock:
            call.end(self.ledger.overloaded())
        except trio.ClosedResourceError:
            call.end(self.refusal())

    def use(self, kind: Kind, *, fresh_for: float = GAP) -> Round | None:
        """The round that a user of this list may want to wait for."""
        discovery = self._generation and self._generation.discovery
        ready = self.state is State.READY
        return discovery.use(kind, fresh_for=fresh_for) if discovery and ready else None

    def announced(self, kind: Kind) -> Round | None:
        """The round that will bring in a change which the server has announced."""
        discovery = self._generation and self._generation.discovery
        return discovery.announced(kind) if discovery and self.state is State.READY else None

    def refresh(self) -> list[Round]:
        discovery = self._generation and self._generation.discovery
        return discovery.request_all() if discovery and self.state is State.READY else []

    @property
    def generation(self) -> int:
        """How many have been ready."""
        return self.ledger.generation

    @property
    def has_started(self) -> bool:
        return self._start_duration is not None

    @property
    def greeting(self) -> Greeting | None:
        """What the server said of itself in its latest handshake."""
        return (self._generation and self._generation.greeting) or self.known

    def refusal(self) -> Error:
        if self._closing:
            return Closed()
        return self.ledger.did_not_run(
            "needs_auth" if self.state is State.NEEDS_AUTH else "unavailable"
        )

    def why_not_ready(self) -> str:
        state = self._resting_state if self._is_leaving else self.state
        return explain(state, self.last_failure, self._due - trio.current_time())

    def status(self) -> ServerStatus:
        generation, greeting = self._generation, self.greeting
        transport = generation.transport if generation else None
        ready_at = generation.ready_at if generation else None
        return ServerStatus(
            name=self.config.name,
            state=self.state,
            pid=transport.pid if transport else None,
            standby_pid=self._standby.pid,
            detached_pids=self._surroundings.detached.pids(self.config.name),
            restarts=self.tally.restarts,
            uptime=None if ready_at is None else trio.current_time() - ready_at,
            start_duration=self._start_duration,
            revision=greeting.revision if greeting else None,
            identity=copy.deepcopy(greeting.identity) if greeting else {},
            capabilities=copy.deepcopy(greeting.capabilities) if greeting else {},
            instructions=greeting.instructions if greeting else "",
            running=len(self.ledger.running),
            waiting=self.ledger.waiting,
            calls=self.tally.outcomes.total(),
            failed_calls=self.tally.failures,
            latency=self.tally.latency,
            stray_stdout=transport.stray_stdout if transport else (),
            last_failure=self.last_failure,
        )

    async def run(self) -> None:
        async with trio.open_nursery() as self._nursery:
            self._nursery.start_soon(self._take_mail)
            tending = await self._nursery.start(self._tend)
            while not (self.retired and self.state in AT_REST):
                try:
                    await self._step()
                except Exception as error:
                    self._recover(internal_failure(error))
            self._mailbox.close()
            tending.cancel()
        self.ended.set()

    async def _take_mail(self) -> None:
        async for call in self._mail:
            try:
                if self.state not in TAKES_CALLS:
                    call.end(self.refusal())
                elif not call.ended:
                    if self.state is not State.READY or self._is_learning:
                        self.start()
                    self.ledger.admit(call)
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
            if self._surroundings.launch.login_stamp(self.config) != self._login_stamp:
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
        elif self._surroundings.pace.is_waiting(self):
            await self._surroundings.pace.wait(self)
        else:
            await self._run_generation()

    def _new_generation(self, detector: Detector) -> Generation:
        return Generation(
            self.config,
            self._surroundings,
            self.ledger,
            self.standing,
            detector,
            self.habits,
            self._on_ready,
            self._on_outdated,
        )

    async def _run_generation(self) -> None:
        self.tally.restarts += self._is_restart
        self._is_restart = False
        self._login_stamp = self._surroundings.launch.login_stamp(self.config)
        spare = self._standby.take()
        generation = spare.generation if spare else self._new_generation(self._detector)
        self._generation = generation
        generation.go_on_duty()
        failure = await (spare.end() if spare else generation.run())
        self._generation = None
        if self._is_leaving:
            self.stop()
        if (
            generation.planned
            or generation.choked_on_probe
            or isinstance(failure, WrongTransport)
            or self.state not in RUNNING
        ):
            self.ledger.detach(failure)
            if self.state not in TAKES_CALLS:
                self.ledger.refuse_waiting(self.refusal)
            return
        decision = self._decide(failure, generation.ready_at)
        if decision.state is State.RESTARTING and self._standby.exists:
            # The standby takes over at once, and it is its successor that waits.
            self._standby.not_before = trio.current_time() + decision.delay
            decision = attrs.evolve(decision, delay=0)
        self._follow(decision, failure)

    async def _tend(self, task_status: trio.TaskStatus[trio.CancelScope]) -> None:
        """What is done beside a generation. It begins afresh whenever the state has changed."""
        with trio.CancelScope() as whole:
            task_status.started(whole)
            while True:
                try:
                    async with trio.open_nursery() as chores:
                        self._tending = chores.cancel_scope
                        self._start_chores(chores)
                        await trio.sleep_forever()
                except Exception as error:
                    self.last_failure = internal_failure(error)
                    self.stop() if self._is_leaving else self.restart()
                    await trio.sleep(_PAUSE_AFTER_BUG)

    def _start_chores(self, chores: trio.Nursery) -> None:
        config, generation = self.config, self._generation
        if generation is None:
            return
        if self._is_leaving or generation.planned:
            chores.start_soon(self._drain, generation)
        elif self.state is State.READY:
            limit = None if config.stateful else config.idle_stop
            if self._is_learning:
                limit = min(limit or LEARNING_STAY, LEARNING_STAY)
            if limit:
                chores.start_soon(self._stop_when_idle, limit)
            if config.max_memory:
                chores.start_soon(self._replace_when_large, generation, config.max_memory)
            if config.standby:
                chores.start_soon(self._standby.keep, config.restart)

    async def _drain(self, generation: Generation) -> None:
        ledger = self.ledger
        await trio.lowlevel.checkpoint()  # for the calls in the mailbox
        if self._is_leaving:
            await ledger.until(
                lambda: not ledger.running if generation.planned else ledger.is_empty
            )
            self.stop()
        else:
            await ledger.until(lambda: not ledger.running)
            generation.stop()

    async def _stop_when_idle(self, limit: float) -> None:
        await upkeep.until_idle(self.ledger, self.standing, limit)
        await trio.lowlevel.checkpoint_if_cancelled()
        self._move(State.IDLE)
        self._stop_generation()

    async def _replace_when_large(self, generation: Generation, limit: int) -> None:
        assert generation.transport is not None
        size = await upkeep.until_too_large(self.ledger, generation.transport, limit)
        await trio.lowlevel.checkpoint_if_cancelled()
        cause = f'it grew to {megabytes(size)}, past its "maxMemory" of {megabytes(limit)}'
        self.last_failure = Failure(cause=cause)
        generation.warn(f"{cause}; restarting it between calls")
        self._replace(drain=True)

    def _replace(self, *, drain: bool) -> None:
        self._history = History()
        self._end_generation(drain=drain)
        self._move(State.RESTARTING, delay=0)

    def _end_generation(self, *, drain: bool) -> None:
        if drain and self._generation is not None and self._announce_drain():
            self._generation.planned = True
            self.ledger.pause()
        else:
            self._stop_generation()

    def _announce_drain(self) -> bool:
        """Whether there is anything to wait for."""
        if calls := tuple(call.target for call in self.ledger.running):
            self._surroundings.emit(Draining(server=self.config.name, calls=calls))
        return bool(calls)

    def _leave(self) -> None:
        self._standby.drop()
        if self._generation is None or self.state not in RUNNING:
            self.stop(drain=True)
        else:
            self._announce_drain()
            self._is_leaving = True
        self._tending.cancel()
        self._waiting.cancel()

    def _stop_generation(self) -> None:
        if self._generation is not None:
            self._generation.stop()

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
        was_of_use = uptime is not None and (self.ledger.served or uptime >= STEADY)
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

    def _on_ready(self, generation: Generation) -> None:
        self.known = generation.greeting
        self._start_duration = trio.current_time() - generation.launched
        self._move(State.READY)

    def _on_outdated(self) -> None:
        self.stop(drain=True) if self._is_leaving else self.restart(drain=True)

    def _follow(self, decision: Decision, failure: Failure) -> None:
        self._history, self.last_failure = decision.history, failure
        self.first_start &= decision.delay < _HOPELESS_BACKOFF
        is_scheduled = decision.delay != math.inf and decision.state is not State.NEEDS_AUTH
        self._surroundings.emit(
            ServerEnded(
                server=self.config.name,
                failure=failure,
                retry_in=decision.delay if is_scheduled else None,
                gave_up=decision.state is State.FAILED,
            )
        )
        self.ledger.detach(failure)
        self._move(decision.state, delay=decision.delay)

    def _recover(self, failure: Failure) -> None:
        """After a bug in this actor, carry on as after a crash of its server."""
        self._generation = None
        if self.state in RUNNING and not self._is_leaving:
            self._follow(Decision(State.RESTARTING, _PAUSE_AFTER_BUG), failure)
        else:
            if self._is_leaving:
                self.stop()
            self.ledger.detach(failure)
            self.ledger.refuse_waiting(self.refusal)

    def _move(self, state: State, *, delay: float = math.inf) -> None:
        previous = self.state
        assert state is previous or state in TRANSITIONS[previous], (previous, state)
        self.state, self._due = state, trio.current_time() + delay
        self._is_restart = state is State.RESTARTING or (self._is_restart and state in COMING_UP)
        self.first_start &= state in COMING_UP
        self._is_leaving &= state in RUNNING
        self._waiting.cancel()
        self._tending.cancel()
        if state is not State.STARTING:
            self._surroundings.pace.leave(self)
        if state not in RUNNING:
            self._standby.drop()
        if state not in TAKES_CALLS:
            self.ledger.refuse_waiting(self.refusal)
        if state is not previous:
            transport = self._generation.transport if self._generation else None
            pid = transport.pid if transport else None
            self._surroundings.emit(
                StateChanged(server=self.config.name, state=state, previous=previous, pid=pid)
            )
