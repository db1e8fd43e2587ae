"""One server's calls: those that wait and those that were sent. It outlives connections."""

import math
from collections.abc import Callable
from typing import Final, Protocol

import attrs
import trio

from mcpsup.client.connection import Connection
from mcpsup.client.exchange import Exchange
from mcpsup.config.model import ServerConfig
from mcpsup.errors import CallFailed, Error, FailureKind, ServerError
from mcpsup.observe.events import CallResent, Event
from mcpsup.protocol.codec import Json, as_object
from mcpsup.protocol.revisions import URL_ELICITATION_REQUIRED
from mcpsup.supervision.call import Call
from mcpsup.supervision.callers import RecentCallers
from mcpsup.supervision.clients import ClientRegistry
from mcpsup.supervision.notices import RestartNotices
from mcpsup.supervision.progress import QueueProgress
from mcpsup.supervision.replay import may_resend
from mcpsup.text import count, seconds
from mcpsup.transports.base import Failure, Unanswered

_OVERTAKING: Final = 0.5  # a POST that is sent this much later may still arrive first
_MAX_ABANDONED: Final = 1024
_CHECK_FIRST: Final = "It may have run, so check its effect before you repeat it."


class SendRules(Protocol):
    """What the catalog says of a call now, which may be long after it was routed."""

    def is_repeatable(self, call: Call) -> bool: ...

    def objection(self, call: Call, config: ServerConfig) -> str | None:
        """Why it must not be sent, if it must not."""


class CallQueue:
    """Holds a server's calls until they can be sent, and ends each with its answer.

    When a worker ends, each call that it had is either queued again or failed. Which of the two
    depends on whether the server had read it, and on the rules in `replay`.
    """

    def __init__(
        self,
        config: ServerConfig,
        clients: ClientRegistry,
        emit: Callable[[Event], None],
        why_not_ready: Callable[[], str],
        rules: SendRules,
    ) -> None:
        self._rules = rules
        self.config = config
        self._clients = clients
        self._emit = emit
        self._why_not_ready = why_not_ready
        self._waiting: dict[Call, None] = {}  # a queue from which any member can leave
        self._running: dict[Call, Exchange] = {}
        # Cancelled or timed out after sending: the server may still be at work on them.
        self._abandoned: dict[Call, Exchange] = {}
        self._connection: Connection | None = None
        self._sending = False
        self._watchers = trio.lowlevel.ParkingLot()
        self.last_used = trio.current_time()
        self.generation = 0  # how many workers have been attached
        self.served = False  # the latest worker has answered a call
        self._notices = RestartNotices(config.name)
        self._progress = QueueProgress(self._open_places)
        self.callers = RecentCallers()
        self._is_held: Callable[[], bool] = bool

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    @property
    def next_waiting(self) -> Call | None:
        return next((call for call in self._waiting if not call.is_probe), None)

    @property
    def running(self) -> list[Call]:
        return [call for call in self._running if not call.is_probe]

    @property
    def is_empty(self) -> bool:
        return not self._waiting and not self._running

    async def until(self, condition: Callable[[], object]) -> None:
        """Wait for something that comes true as calls end."""
        while not condition():
            await self._watchers.park()
            # Woken and then cancelled, the waiter would act on a plan that has been given up.
            await trio.lowlevel.checkpoint_if_cancelled()

    def admit(self, call: Call) -> None:
        self._waiting[call] = None
        self.send_waiting()
        if len(self._waiting) > self.config.max_queue:
            del self._waiting[call]
            call.end(self.overloaded())

    def overloaded(self) -> CallFailed:
        message = (
            f"the call did not run: {count(self.config.max_queue, 'call')} already wait for this "
            'server. Try again later, or raise "maxQueue".'
        )
        return CallFailed("overloaded", self.config.name, message)

    def attach(self, connection: Connection, is_held: Callable[[], bool]) -> None:
        """Begin to send. Calls wait whenever `is_held()`, until the next `send_waiting`."""
        self._connection, self._sending, self._is_held = connection, True, is_held
        self._progress.note_new_process()
        self.callers = RecentCallers()
        self.generation += 1
        self.served, self.last_used = False, trio.current_time()
        self.send_waiting()

    def pause(self) -> None:
        """Send nothing more on this connection. Answers are still taken."""
        self._sending = False

    def send_waiting(self) -> None:
        if self._watchers:
            self._watchers.unpark_all()
        connection = self._connection
        while self._waiting and self._sending and connection is not None:
            # Behind a backlog, a call is better off here, where it can still be withdrawn.
            if len(self._running) >= self.config.max_concurrency or connection.transport.backlog:
                return
            now = trio.current_time()
            call = next((one for one in self._waiting if one.not_before <= now), None)
            if call is None or self._is_held():
                return
            del self._waiting[call]
            if call.is_in_time():
                self._send(call, connection)

    def detach(self, failure: Failure) -> None:
        """The worker has ended: each call in flight waits for the next, or fails."""
        connection, self._connection, self._sending = self._connection, None, False
        running, self._running = self._running, {}
        resent: dict[Call, None] = {}
        for call, exchange in running.items():
            delivered = connection is not None and connection.was_read(exchange)
            if self._outlives(call, delivered=delivered):
                resent[call] = None
            else:
                call.end(self._cut_off(str(failure)))
        self._waiting = resent | self._waiting
        for call in self._waiting:
            call.not_before = -math.inf
        self._abandoned.clear()
        self._watchers.unpark_all()

    def refuse_waiting(self, error: Callable[[], Error]) -> None:
        waiting, self._waiting = self._waiting, {}
        for call in waiting:
            call.end(self._cut_off(self._why_not_ready()) if call.deliveries else error())

    def refuse_forbidden(self) -> None:
        """The rules have changed: end the calls that they forbid and the server has not read."""
        for call in [*self._waiting, *self._running]:
            if (why := self._rules.objection(call, self.config)) is None:
                continue
            if call in self._running and self._connection is not None:
                if not self._connection.take_back(self._running[call]):
                    continue
                del self._running[call]
            self._waiting.pop(call, None)
            self._refuse(call, why)
        self.send_waiting()

    def note_removal(self) -> None:
        self._notices.note_removal(self.running)

    def note_late_result(self, id: int) -> None:
        for shadow, exchange in self._abandoned.items():
            if exchange.id == id:
                self._progress.note_answer(self._place(exchange), trio.current_time())
                self.callers.note_end(shadow.client, self.config.timeout)

    def last_progress(self, call: Call) -> float:
        exchange = self._running.get(call) or self._abandoned.get(call)
        if call.is_probe:
            return -math.inf
        if exchange is None or self._connection is None:
            return self._progress.ahead_of(math.inf, is_read=False)
        is_read = self._connection.was_read(exchange)
        if is_read and self.config.is_daemon:  # which times it, and knows the other clients' calls
            return math.inf
        slack = _OVERTAKING if self.config.url else 0
        return self._progress.ahead_of(self._place(exchange) + slack, is_read=is_read)

    def did_not_run(self, kind: FailureKind = "unavailable", why: str = "") -> CallFailed:
        message = f"the call did not run: {why or self._why_not_ready()}"
        return CallFailed(kind, self.config.name, message)

    def release(self, call: Call, reason: str) -> CallFailed:
        exchange = self._running.pop(call, None)
        if exchange is None or self._connection is None:
            self._waiting.pop(call, None)
            self._watchers.unpark_all()
            return self._not_sent(call)
        tell = self.config.forward_cancel and not call.is_probe
        if self._connection.abandon(exchange, reason=reason if tell else None):
            self.send_waiting()
            return self._not_sent(call)
        self._note_use(call)
        if not call.is_probe:
            self.callers.note_end(call.client, call.timeout or self.config.timeout)
            self._abandoned[call.shadow()] = attrs.evolve(
                exchange, params={}, result={}, on_progress=None, caller=None
            )
        if len(self._abandoned) > _MAX_ABANDONED:
            del self._abandoned[next(iter(self._abandoned))]
        self.send_waiting()
        waited = seconds(trio.current_time() - call.created)
        message = f'no answer within {waited}. {_CHECK_FIRST} If it needs longer, raise "timeout".'
        return CallFailed("timeout", self.config.name, message)

    def work(self) -> dict[int, Call]:
        """The calls that may be keeping the server busy, by request id, oldest first."""
        now, work = trio.current_time(), {}
        answered = self._connection.latest_answered if self._connection else 0
        for call, exchange in self._unanswered():
            call.renew_from(self.last_progress(call))
            # A cancelled call gets no answer. One to a later request shows that it blocks nothing.
            if call.deadline > now and (call in self._running or exchange.id > answered):
                work[exchange.id] = call
        return work

    def causes(self) -> list[Call]:
        """The calls that the server may be asking or logging for, oldest first."""
        now = trio.current_time()
        return [call for call, _ in self._unanswered() if call.forgotten_at > now]

    def _unanswered(self) -> list[tuple[Call, Exchange]]:
        if (connection := self._connection) is None:
            return []
        sent = sorted((self._abandoned | self._running).items(), key=lambda pair: pair[1].id)
        return [
            (call, exchange)
            for call, exchange in sent
            if not call.is_probe
            and connection.was_read(exchange)
            and exchange.id not in connection.answered_late
        ]

    def _send(self, call: Call, connection: Connection) -> None:
        if (why := self._rules.objection(call, self.config)) is not None:
            self._refuse(call, why)
            return
        is_stateful = self.config.stateful and not call.is_probe
        if is_stateful and self._notices.tell(call, self.generation, is_wary=True):
            why = (
                "the server has restarted since your last call, and its state is gone. Begin again."
            )
            call.end(self.did_not_run("state_lost", why))
            return

        def on_progress(progress: Json) -> None:
            self._progress.note_report(trio.current_time())
            call.report_progress(progress)

        call.log_level = call.log_level or call.client.log_level(self.config.name)
        exchange = self._running[call] = Exchange(
            connection.probe_method if call.is_probe else call.method,
            call.params,
            on_done=self._settle,
            # Always asked for, since progress is what renews the timeout.
            on_progress=None if call.is_probe else on_progress,
            capabilities=self._clients.capabilities_for(call),
            log_level=call.log_level,
            relays_input=self._clients.relays_input(call),
            caller=call,
        )
        call.begin_attempt()
        try:
            connection.start(exchange)
        except TypeError as error:
            del self._running[call]
            call.end(error)

    def _settle(self, exchange: Exchange) -> None:
        call: Call = exchange.caller
        del self._running[call]
        self._note_use(call)
        if not call.is_probe:
            self.callers.note_end(call.client, call.timeout or self.config.timeout)
            if not isinstance(exchange.error, Unanswered):
                self._progress.note_answer(self._place(exchange), self.last_used)
        if isinstance(exchange.error, Unanswered):
            self._settle_unanswered(call, exchange.error, began=exchange.rounds > 0)
        elif exchange.error is not None:
            self._note_visits(call, exchange.error)
            call.end(exchange.error)
        else:
            self.served = True
            if exchange.rounds or "resultType" in exchange.result:
                call.read = None
            if call.method == "tools/call" and "resultType" not in exchange.result:
                used_older = self._notices.tell(call, self.generation)
                call.restarted = used_older and self.config.restart.notice
            call.end(exchange.result)
        self.send_waiting()

    def _settle_unanswered(self, call: Call, error: Unanswered, *, began: bool) -> None:
        if error.kind == "bad_reply":
            message = f"the answer cannot be used: {error}. {_CHECK_FIRST}"
            call.end(CallFailed("bad_reply", self.config.name, message))
        elif error.kind == "outcome_unknown":
            self._replay_or_fail(call, error)
        elif began or call.deliveries:
            call.end(self._cut_off(str(error)))
        else:
            call.end(self.did_not_run(error.kind, str(error)))

    def _replay_or_fail(self, call: Call, error: Unanswered) -> None:
        call.not_before = trio.current_time() + error.retry_after
        if call.not_before >= call.deadline or not self._outlives(call, delivered=True):
            call.end(self._cut_off(str(error)))
            return
        self._waiting = {call: None} | self._waiting
        if error.retry_after and self._connection is not None:
            self._connection.call_later(error.retry_after, self.send_waiting)

    def _refuse(self, call: Call, why: str) -> None:
        call.end(self._cut_off(why) if call.deliveries else self.did_not_run(why=why))

    def _place(self, exchange: Exchange) -> float:
        """Its place in the server's queue. Over HTTP, only the time of sending hints at that."""
        return exchange.sent_at if self.config.url else exchange.id

    def _open_places(self) -> list[float]:
        slack = _OVERTAKING if self.config.url else 0
        return [self._place(one) + slack for one in (self._abandoned | self._running).values()]

    def _outlives(self, call: Call, *, delivered: bool) -> bool:
        """Whether a call that was cut off is to be sent again."""
        # Asked only now, since a call that woke the server was routed by a saved catalog.
        call.repeatable = self._rules.is_repeatable(call)
        again = may_resend(call, delivered=delivered)
        if again:
            name = self.config.name
            self._emit(
                CallResent(server=name, method=call.method, target=call.target, delivered=delivered)
            )
        if delivered:
            call.deliveries += 1
            self._note_use(call)
        return again

    def _note_visits(self, call: Call, error: ServerError) -> None:
        visits = as_object(error.data).get("elicitations")
        if error.code == URL_ELICITATION_REQUIRED and isinstance(visits, list):
            for visit in visits:
                self._clients.note_visit(self.config.name, visit, call.client)

    def _not_sent(self, call: Call) -> CallFailed:
        return self._cut_off(self._why_not_ready()) if call.deliveries else self.did_not_run()

    def _note_use(self, call: Call) -> None:
        if not call.is_probe:
            self.last_used = trio.current_time()
            self._notices.note_use(call, self.generation)

    def _cut_off(self, why: str) -> CallFailed:
        message = f"the call was cut off. {_CHECK_FIRST} Cause: {why}"
        return CallFailed("outcome_unknown", self.config.name, message)
