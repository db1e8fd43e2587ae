"""The calls that one worker has been sent and has not answered, and what follows from them."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Final

import trio
from msgspec import Struct

from mcpsup.client.connection import Connection
from mcpsup.client.exchange import Exchange, ignore
from mcpsup.supervision.backlog_timestamps import BacklogTimestamps
from mcpsup.supervision.call import Call, Timeout
from mcpsup.supervision.caller import Client
from mcpsup.supervision.messages import AnsweredLate
from mcpsup.supervision.recent_callers import RecentCallers
from mcpsup.text import printable, shorten
from mcpsup.transports.base import CallInFlight

_OVERTAKING: Final = 0.5  # a POST that is sent this much later may still arrive first
_MAX_ABANDONED: Final = 1024
_MAX_NAMED: Final = 20  # calls in a failure
_LONGEST_NAME: Final = 128


class Causes(Struct, frozen=True):
    """What a server may be asking or logging for, when it does not say."""

    calls: list[Call]  # oldest first
    clients: set[Client]  # theirs, and those of calls that were given up


class _Named(Struct, frozen=True):
    """What a failure may say of a call."""

    call: int
    method: str
    tool: str | None
    sent_at: float

    @classmethod
    def of(cls, call: Call, exchange: Exchange) -> "_Named":
        method = call.request.method
        tool = shorten(call.route.name, _LONGEST_NAME) if method == "tools/call" else None
        return cls(call.request.id, shorten(method, _LONGEST_NAME), tool, exchange.sent_at)


class _Abandoned(Struct, frozen=True):
    """What is kept of a call that was cancelled or timed out, on which the server may work on."""

    client: Client
    exchange: Exchange  # without its payload
    timeout: Timeout
    forgotten_at: float  # until then the server may still ask about it
    named: _Named


class SentCalls:
    """Tells a busy server from a hung one, and whose call a server's message is about."""

    def __init__(
        self,
        connection: Connection,
        progress: BacklogTimestamps,
        *,
        is_remote: bool,
        times_own_calls: bool,
    ) -> None:
        self.connection = connection
        self.running: dict[Call, Exchange] = {}
        # Those whose callers have been given a task, and wait no more. They take no one's place.
        self.held_tasks: set[Call] = set()
        self.callers = RecentCallers()
        self._abandoned: dict[int, _Abandoned] = {}  # by request id
        # With the time at which each one's own connection broke.
        self._broken_off: deque[tuple[float, _Named]] | None = None
        self._progress = progress
        self._is_remote = is_remote
        self._slack = _OVERTAKING if is_remote else 0
        self._times_own_calls = times_own_calls

    @property
    def load(self) -> int:
        """How many count towards `maxConcurrency`."""
        return len(self.running) - len(self.held_tasks)

    @property
    def may_be_held_up(self) -> bool:
        """By a call that was given up, since it has answered nothing that came later."""
        return next(reversed(self._abandoned), 0) > self.connection.latest_answered

    def remove(self, call: Call) -> None:
        del self.running[call]
        self.held_tasks.discard(call)

    def note_answer(self, exchange: Exchange, now: float) -> None:
        self._progress.note_answer(self._place(exchange), now, self._open_places)

    def note_late_answer(self, late: AnsweredLate, timeout: float) -> None:
        if (abandoned := self._abandoned.pop(late.id, None)) is not None and late.is_result:
            self.note_answer(abandoned.exchange, now := trio.current_time())
            self.callers.note_end(abandoned.client, now, timeout)

    def abandon(self, call: Call, exchange: Exchange) -> None:
        now, timeout = trio.current_time(), call.timeout
        bare = Exchange(
            exchange.method,
            {},
            ignore,
            id=exchange.id,
            receipt=exchange.receipt,
            sent_at=exchange.sent_at,
            rounds=exchange.rounds,
            is_unconfirmed=exchange.is_unconfirmed,
        )
        self._abandoned[exchange.id] = _Abandoned(
            call.request.client,
            bare,
            Timeout(timeout.renewal, timeout.limit, min(timeout.deadline, now + timeout.renewal)),
            # One that waits for a question's answer ends with the refusal that it now gets.
            now + (0 if timeout.holds else timeout.renewal),
            _Named.of(call, exchange),
        )
        if len(self._abandoned) > _MAX_ABANDONED:
            del self._abandoned[next(iter(self._abandoned))]

    def note_broken_off(self, call: Call, exchange: Exchange) -> None:
        """A remote server's crash first shows in this way, and only later as its worker's end."""
        if not call.request.is_probe:
            self._broken_off = self._broken_off or deque(maxlen=_MAX_NAMED)
            self._broken_off.append((trio.current_time(), _Named.of(call, exchange)))

    def in_flight(self) -> tuple[CallInFlight, ...]:
        """The calls that the server may be at work on. A hang outlasts the call that caused it."""
        connection, now = self.connection, trio.current_time()
        named = [one for time, one in self._broken_off or () if time >= connection.last_heard]
        named += [_Named.of(call, exchange) for call, exchange in self._read_calls()]
        answered = connection.latest_answered
        named += [one.named for one in self._read_abandoned() if one.exchange.id > answered]
        return oldest(
            CallInFlight(
                method=printable(one.method),
                tool=one.tool and printable(one.tool),
                age=round(now - one.sent_at, 3),
                call=one.call,
            )
            for one in {one.call: one for one in named}.values()
        )

    def last_progress(self, exchange: Exchange) -> float:
        """When the server last got through something that this request was queued behind."""
        is_read = self.connection.was_read(exchange.poll or exchange)
        if is_read and self._times_own_calls:
            return math.inf
        return self._progress.ahead_of(self._place(exchange) + self._slack, is_read=is_read)

    def work(self) -> dict[int, float]:
        """The deadlines of the calls that may be keeping the server busy, by id, oldest first."""
        answered, now = self.connection.latest_answered, trio.current_time()
        sent = [
            (exchange, call.timeout)
            for call, exchange in self._read_calls()
            if not (
                call.timeout.holds and call in self.held_tasks
            )  # a task that waits for its user
            and not exchange.is_unconfirmed
        ]
        # A cancelled call gets no answer. One to a later request shows that it blocks nothing.
        sent += [
            (one.exchange, one.timeout)
            for one in self._read_abandoned()
            if one.exchange.id > answered and not one.exchange.is_unconfirmed
        ]
        due = {
            exchange.id: timeout.after(self.last_progress(exchange)) for exchange, timeout in sent
        }
        return {id: due[id] for id in sorted(due) if due[id] > now}

    def given_up(self) -> set[Client]:
        """The clients of the calls that were given up, and that the server may yet ask about."""
        now = trio.current_time()
        return {one.client for one in self._read_abandoned() if one.forgotten_at > now}

    def causes(self) -> Causes:
        calls = [call for call, _ in sorted(self._read_calls(), key=lambda pair: pair[1].id)]
        return Causes(calls, self.given_up().union(call.request.client for call in calls))

    def _read_calls(self) -> Iterator[tuple[Call, Exchange]]:
        for call, exchange in self.running.items():
            if not call.request.is_probe and self.connection.was_read(exchange):
                yield call, exchange

    def _read_abandoned(self) -> Iterator[_Abandoned]:
        return (one for one in self._abandoned.values() if self.connection.was_read(one.exchange))

    def _place(self, exchange: Exchange) -> float:
        """Its place in the server's queue. Over HTTP, only the time of sending hints at that."""
        waiting = exchange.poll or exchange
        return waiting.sent_at if self._is_remote else waiting.id

    def _open_places(self) -> list[float]:
        every = [*self.running.values(), *(one.exchange for one in self._abandoned.values())]
        return [self._place(exchange) + self._slack for exchange in every]


def oldest(calls: Iterable[CallInFlight]) -> tuple[CallInFlight, ...]:
    """As many as a failure names."""
    return tuple(sorted(calls, key=lambda one: -one.age)[:_MAX_NAMED])
