"""One server's calls: those that wait and those that were sent. It outlives connections."""

import weakref
from collections.abc import Callable
from typing import Final

import attrs
import trio

from mcpsup.client.connection import Connection
from mcpsup.client.exchange import Exchange
from mcpsup.config.model import ServerConfig
from mcpsup.errors import CallFailed, Error, FailureKind, ServerError
from mcpsup.protocol.codec import as_object
from mcpsup.protocol.revisions import URL_ELICITATION_REQUIRED
from mcpsup.supervision.call import Call
from mcpsup.supervision.clients import Audience, Client
from mcpsup.supervision.events import CallResent, Event
from mcpsup.supervision.replay import may_resend
from mcpsup.text import count, seconds
from mcpsup.transports.base import Failure, Unanswered

_MAX_ABANDONED: Final = 1024
_CHECK_FIRST: Final = "It may have run, so check its effect before you repeat it."


class Ledger:
    def __init__(
        self,
        config: ServerConfig,
        audience: Audience,
        emit: Callable[[Event], None],
        why_not_ready: Callable[[], str],
        is_repeatable: Callable[[Call], bool],
    ) -> None:
        self._is_repeatable = is_repeatable
        self.config = config
        self._audience = audience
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
        self.generation = 0
        self.served = False  # the latest generation has answered a call
        self._generation_of: weakref.WeakKeyDictionary[Client, int] = weakref.WeakKeyDictionary()

    @property
    def waiting(self) -> int:
        return len(self._waiting)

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

    def attach(self, connection: Connection) -> None:
        self._connection, self._sending = connection, True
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
            call = next(iter(self._waiting))
            del self._waiting[call]
            if call.deadline > trio.current_time():
                self._send(call, connection)

    def detach(self, failure: Failure) -> None:
        """The generation is over: each call in flight waits for the next, or fails."""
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
        self._abandoned.clear()
        self._watchers.unpark_all()

    def refuse_waiting(self, error: Callable[[], Error]) -> None:
        waiting, self._waiting = self._waiting, {}
        for call in waiting:
            call.end(self._cut_off(self._why_not_ready()) if call.deliveries else error())

    def note_removal(self) -> None:
        """Should the server be added again, that is a restart to those who have used it."""
        for client in {*self._generation_of, *(call.client for call in self.running)}:
            client.outlived.add(self.config.name)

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
        now = trio.current_time()
        answered = self._connection.latest_answered if self._connection else 0
        # A cancelled call gets no answer, but one to a later request shows that it blocks nothing.
        return {
            exchange.id: call
            for call, exchange in self._unanswered()
            if call.deadline > now and (call in self._running or exchange.id > answered)
        }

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
        if self.config.stateful and self._has_lost_state(call):
            why = (
                "the server has restarted since your last call, and its state is gone. Begin again."
            )
            call.end(self.did_not_run("state_lost", why))
            return
        call.log_level = call.log_level or call.client.log_level(self.config.name)
        exchange = self._running[call] = Exchange(
            connection.probe_method if call.is_probe else call.method,
            call.params,
            on_done=self._settle,
            # Always asked for, since progress is what renews the timeout.
            on_progress=None if call.is_probe else call.report_progress,
            capabilities=self._audience.capabilities_for(call),
            log_level=call.log_level,
            relays_input=self._audience.relays_input(call),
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
                used_older = self._generation_of[call.client] != self.generation
                call.restarted = used_older and self.config.restart.notice
                self._generation_of[call.client] = self.generation
            call.end(exchange.result)
        self.send_waiting()

    def _settle_unanswered(self, call: Call, error: Unanswered, *, began: bool) -> None:
        if error.kind == "bad_reply":
            message = f"the answer cannot be used: {error}. {_CHECK_FIRST}"
            call.end(CallFailed("bad_reply", self.config.name, message))
        elif error.kind == "outcome_unknown" and self._outlives(call, delivered=True):
            self._waiting = {call: None} | self._waiting
        elif began or call.deliveries:
            call.end(self._cut_off(str(error)))
        else:
            call.end(self.did_not_run(error.kind, str(error)))

    def _outlives(self, call: Call, *, delivered: bool) -> bool:
        """Whether a call that was cut off is to be sent again."""
        # Asked only now, since a call that woke the server was routed by a saved catalog.
        call.repeatable = self._is_repeatable(call)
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

    def _has_lost_state(self, call: Call) -> bool:
        """True once for each client and restart."""
        if call.is_probe:
            return False
        first = 0 if call.client.revived else self._first_generation(call.client)
        last = self._generation_of.get(call.client, first)
        if last != self.generation:
            self._generation_of[call.client] = self.generation
        return last != self.generation

    def _note_visits(self, call: Call, error: ServerError) -> None:
        visits = as_object(error.data).get("elicitations")
        if error.code == URL_ELICITATION_REQUIRED and isinstance(visits, list):
            for visit in visits:
                self._audience.note_visit(self.config.name, visit, call.client)

    def _not_sent(self, call: Call) -> CallFailed:
        return self._cut_off(self._why_not_ready()) if call.deliveries else self.did_not_run()

    def _note_use(self, call: Call) -> None:
        if not call.is_probe:
            self.last_used = trio.current_time()
            self._generation_of.setdefault(call.client, self._first_generation(call.client))

    def _first_generation(self, client: Client) -> int:
        return 0 if self.config.name in client.outlived else self.generation

    def _cut_off(self, why: str) -> CallFailed:
        message = f"the call was cut off. {_CHECK_FIRST} Cause: {why}"
        return CallFailed("outcome_unknown", self.config.name, message)
