"""The owner of one server: its mailbox, its state, and one generation after another."""

import copy
import math
import random
from typing import Final

import trio

from mcpsup.client.handshake import Detector, Greeting
from mcpsup.config.model import ServerConfig
from mcpsup.errors import Closed, Error
from mcpsup.protocol.revisions import Kind
from mcpsup.supervision.call import Call
from mcpsup.supervision.discovery import GAP, Round
from mcpsup.supervision.events import ServerEnded, StateChanged
from mcpsup.supervision.generation import Generation, Surroundings, internal_failure
from mcpsup.supervision.ledger import Ledger
from mcpsup.supervision.lifecycle import COMING_UP, TAKES_CALLS, TRANSITIONS, State
from mcpsup.supervision.restart import STEADY, Decision, History, decide
from mcpsup.supervision.standing import Standing
from mcpsup.supervision.status import ServerStatus
from mcpsup.text import printable, seconds
from mcpsup.transports.base import Failure, LoginNeeded, SessionLost, WrongTransport

# Nobody waits for a first start once its backoff has grown to this.
_HOPELESS_BACKOFF: Final = 1
_PAUSE_AFTER_BUG: Final = 1
_LOGIN_POLL: Final = 0.5


class Actor:
    def __init__(self, config: ServerConfig, surroundings: Surroundings) -> None:
        self.config = config
        self._surroundings = surroundings
        capacity = config.max_queue + config.max_concurrency
        self._mailbox, self._mail = trio.open_memory_channel[Call](capacity)
        self._ledger = Ledger(config, surroundings.audience, surroundings.emit, self.why_not_ready)
        self.standing = Standing(config.name, surroundings.audience)
        self._detector = Detector(config.protocol)
        self._history = History()
        self._generation: Generation | None = None
        self._due = math.inf  # when the next start is
        self._wake = trio.Event()
        self._is_restart = False
        self._restarts = 0
        self._login_stamp: object = None
        self._start_time: float | None = None
        self._closing = False
        self.retired = False
        self.state = State.DISABLED if config.disabled else State.STOPPED
        self.first_start = False
        self._greeting: Greeting | None = None
        self.last_failure: Failure | None = None

    # Commands. They bypass the mailbox and change the state at once; `run` follows it.

    def start(self) -> None:
        if not self.retired and State.STARTING in TRANSITIONS[self.state]:
            self.first_start = not self.has_started
            self._history = History()
            self._move(State.STARTING, delay=0)

    def stop(self) -> None:
        if self.state not in (State.STOPPED, State.DISABLED):
            self._move(State.STOPPING)
            if self._generation is not None:
                self._generation.stop()

    def restart(self) -> None:
        if self.state not in TAKES_CALLS:
            self.start()
            return
        self._history = History()
        self._move(State.RESTARTING, delay=0)
        if self._generation is not None:
            self._generation.stop()

    def retire(self, *, closing: bool = False) -> None:
        """Stop for good: `run` returns when the server is gone."""
        self.retired, self._closing = True, closing
        self.stop()
        self._wake.set()

    def post(self, call: Call) -> None:
        timeout = self.config.health.timeout if call.is_probe else self.config.timeout
        call.hand_to(self._ledger, timeout=timeout, max_timeout=self.config.max_timeout)
        try:
            self._mailbox.send_nowait(call)
        except trio.WouldBlock:
            call.end(self._ledger.overloaded())
        except trio.ClosedResourceError:
            call.end(self.refusal())

    def use(self, kind: Kind, *, fresh_for: float = GAP) -> Round | None:
        """The round that a user of this list may want to wait for."""
        discovery = self._generation and self._generation.discovery
        ready = self.state is State.READY
        return discovery.use(kind, fresh_for=fresh_for) if discovery and ready else None

    def refresh(self) -> list[Round]:
        discovery = self._generation and self._generation.discovery
        return discovery.request_all() if discovery and self.state is State.READY else []

    @property
    def generation(self) -> int:
        """How many have been ready."""
        return self._ledger.generation

    @property
    def has_started(self) -> bool:
        return self._start_time is not None

    @property
    def greeting(self) -> Greeting | None:
        """What the server said of itself in its latest handshake."""
        return (self._generation and self._generation.greeting) or self._greeting

    def refusal(self) -> Error:
        if self._closing:
            return Closed()
        return self._ledger.did_not_run(
            "needs_auth" if self.state is State.NEEDS_AUTH else "unavailable"
        )

    def why_not_ready(self) -> str:
        evidence = f" Last failure: {self.last_failure}" if self.last_failure else ""
        if self.state is State.READY:
            return "the server was not free for it by the deadline. Try again later."
        if self.state is State.NEEDS_AUTH:
            return str(self.last_failure)
        if self.state is State.DISABLED:
            return "the server is disabled in the config."
        if self.state in COMING_UP:
            return f"the server is still {self.state}. Try again later.{evidence}"
        if self.state is not State.FAILED:
            return f"the server is stopped. Start it again to use it.{evidence}"
        if self._due == math.inf:
            return f"the server has failed and will not be restarted.{evidence}"
        wait = seconds(max(0, round(self._due - trio.current_time(), 1)))
        return f"the server has failed, and will be tried again in {wait}.{evidence}"

    def status(self) -> ServerStatus:
        generation, greeting = self._generation, self.greeting
        transport = generation.transport if generation else None
        ready_at = generation.ready_at if generation else None
        return ServerStatus(
            name=self.config.name,
            state=self.state,
            pid=transport.pid if transport else None,
            restarts=self._restarts,
            uptime=None if ready_at is None else trio.current_time() - ready_at,
            start_time=self._start_time,
            revision=greeting.revision if greeting else None,
            identity=copy.deepcopy(greeting.identity) if greeting else {},
            capabilities=copy.deepcopy(greeting.capabilities) if greeting else {},
            instructions=greeting.instructions if greeting else "",
            running=len(self._ledger.running),
            waiting=self._ledger.waiting,
            stray_stdout=transport.stray_stdout if transport else (),
            last_failure=self.last_failure,
        )

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._take_mail)
            while not (self.retired and self.state in (State.STOPPED, State.DISABLED)):
                try:
                    await self._step()
                except Exception as error:
                    self._recover(internal_failure(error))
            self._mailbox.close()

    async def _take_mail(self) -> None:
        async for call in self._mail:
            try:
                if self.state not in TAKES_CALLS:
                    call.end(self.refusal())
                elif not call.ended:
                    self._ledger.admit(call)
            except Exception as error:
                # The call stays wherever it got to, and its deadline still holds.
                self.last_failure = internal_failure(error)
                self.restart()

    async def _step(self) -> None:
        if self.state is State.STOPPING:
            self._move(State.STOPPED)
        elif trio.current_time() < self._due:
            self._wake = trio.Event()
            with trio.move_on_at(self._due):
                await self._wake.wait()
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
        else:
            await self._run_generation()

    async def _run_generation(self) -> None:
        self._restarts += self._is_restart
        self._is_restart = False
        generation = self._generation = Generation(
            self.config,
            self._surroundings,
            self._ledger,
            self.standing,
            self._detector,
            self._on_ready,
        )
        self._login_stamp = self._surroundings.launch.login_stamp(self.config)
        failure = await generation.run()
        self._generation = None
        if generation.planned or generation.choked_on_probe or isinstance(failure, WrongTransport):
            self._ledger.detach(failure)
            if self.state not in TAKES_CALLS:
                self._ledger.refuse_waiting(self.refusal)
            return
        self._follow(self._decide(failure, generation.ready_at), failure)

    def _decide(self, failure: Failure, ready_at: float | None) -> Decision:
        now = trio.current_time()
        uptime = None if ready_at is None else now - ready_at
        if isinstance(failure, LoginNeeded):
            return Decision(State.NEEDS_AUTH, _LOGIN_POLL)
        # A session that was of some use has only expired. One that never is counts as a crash.
        was_of_use = uptime is not None and (self._ledger.served or uptime >= STEADY)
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
        self._greeting = generation.greeting
        self._start_time = trio.current_time() - generation.launched
        self._move(State.READY)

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
        self._ledger.detach(failure)
        self._move(decision.state, delay=decision.delay)

    def _recover(self, failure: Failure) -> None:
        """After a bug in this actor, carry on as after a crash of its server."""
        self._generation = None
        if self.state in TAKES_CALLS:
            self._follow(Decision(State.RESTARTING, _PAUSE_AFTER_BUG), failure)
        else:
            self._ledger.detach(failure)
            self._ledger.refuse_waiting(self.refusal)

    def _move(self, state: State, *, delay: float = math.inf) -> None:
        previous = self.state
        assert state is previous or state in TRANSITIONS[previous], (previous, state)
        self.state, self._due = state, trio.current_time() + delay
        self._is_restart = state is State.RESTARTING or (self._is_restart and state in COMING_UP)
        self.first_start &= state in COMING_UP
        self._wake.set()
        if state not in TAKES_CALLS:
            self._ledger.refuse_waiting(self.refusal)
        if state is not previous:
            transport = self._generation.transport if self._generation else None
            pid = transport.pid if transport else None
            self._surroundings.emit(
                StateChanged(server=self.config.name, state=state, previous=previous, pid=pid)
            )
