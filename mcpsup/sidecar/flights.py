"""A client's calls in flight, and parking one while a modern client answers a question.

A legacy server asks in the middle of a call and waits. A modern client can only be asked in a
result, after which it sends the request again. So the call stays in flight, parked under a random
`requestState`, and the repeated request takes it up again: the server sees one call.
"""

import itertools
import secrets
from collections.abc import Sequence
from functools import partial
from typing import Final

import attrs
import trio

from mcpsup.errors import Closed, ServerError
from mcpsup.protocol import messages, outbound, revisions
from mcpsup.protocol.codec import Json, as_object
from mcpsup.protocol.inbound import text_block
from mcpsup.sidecar.turn import Turn, log_level
from mcpsup.sidecar.view import View
from mcpsup.supervision.call import Call, Client, Question, answerable, kind_of

PARKED_FOR: Final = 600
MAX_PARKED: Final = 1024

# What is between the client and us, and says nothing to a server.
_OUR_META: Final = {
    "progressToken",
    revisions.PROTOCOL_VERSION,
    revisions.CLIENT_CAPABILITIES,
    revisions.CLIENT_INFO,
    revisions.LOG_LEVEL,
}


@attrs.define
class _Asked:
    question: Question
    answered: trio.Event = attrs.Factory(trio.Event)
    answer: Json = attrs.Factory(dict)


@attrs.define(eq=False)
class _Flight:
    call: Call
    peers: dict[Call, "_Flight"]  # its client's, though another request may take it up
    turn: Turn  # the latest request for it
    asked: dict[str, _Asked] = attrs.Factory(dict)
    state: str | None = None  # while it is parked
    parking: trio.CancelScope | None = None
    outcome: Json | Exception | None = None

    def report_progress(self, progress: Json) -> None:
        token = messages.as_id(self.turn.meta.get("progressToken"))
        if token is not None and self.turn.open:
            params = {**progress, "progressToken": token}
            self.turn.send(messages.notification("notifications/progress", params))


class Flights:
    def __init__(self, view: View, client: Client, nursery: trio.Nursery) -> None:
        self._gateway = view.gateway
        self._server = view.server
        self._client = client
        self._nursery = nursery
        self._flights: dict[Call, _Flight] = {}
        self._parked: dict[str, _Flight] = view.parked
        self._keys = itertools.count(1)

    def __len__(self) -> int:
        return len(self._flights)

    async def begin(self, turn: Turn) -> None:
        """Submit the call before returning, so that calls reach a server in the order sent."""
        state = turn.request.params.get("requestState")
        if isinstance(state, str) and state in self._parked:
            self._resume(self._parked[state], turn)
            return
        call = Call(self._client, turn.request.method, _forwarded(turn), server=self._server)
        if turn.modern:
            call.capabilities = answerable(turn.meta[revisions.CLIENT_CAPABILITIES])
        if turn.meta.get(revisions.LOG_LEVEL) is not None:
            call.log_level = log_level(turn.meta[revisions.LOG_LEVEL])
        flight = self._flights[call] = _Flight(call, self._flights, turn)
        call.on_progress, turn.on_cancel = flight.report_progress, call.cancel
        call.on_end = partial(self._land, flight)
        try:
            await self._gateway.submit(call)
        except trio.Cancelled:
            call.cancel()
            raise

    def cancel_all(self, reason: str) -> None:
        for flight in list(self._flights.values())[::-1]:
            self._abandon(flight, reason)

    def refuse_unsent(self) -> None:
        for call in [call for call in self._flights if not call.attempts]:
            call.cancel(outcome=Closed)

    def turn_of(self, calls: Sequence[Call]) -> Turn | None:
        """The request that a question about these calls belongs to."""
        flights = [self._flights[call] for call in calls if call in self._flights]
        return flights[-1].turn if flights else None

    async def ask(self, question: Question, calls: Sequence[Call]) -> Json:
        """Put a question to a modern client, in the answer to one of these calls."""
        flights = [self._flights[call] for call in calls if call in self._flights]
        flights = [flight for flight in flights if flight.turn.modern]
        if not flights:
            raise ServerError(
                messages.INTERNAL_ERROR, "this client can be asked only during a call"
            )
        if len(self._parked) >= MAX_PARKED:
            raise ServerError(messages.INTERNAL_ERROR, "too many calls are waiting for an answer")
        flight = next((one for one in flights if one.turn.open), flights[0])
        key = f"q{next(self._keys)}"
        asked = flight.asked[key] = _Asked(question)
        try:
            self._park(flight)
            await asked.answered.wait()
        finally:
            flight.asked.pop(key, None)
        if not asked.answer:
            raise ServerError(messages.INTERNAL_ERROR, "the client did not answer")
        return asked.answer

    def _land(self, flight: _Flight) -> None:
        """The call has ended. This runs in the task that ended it, so it must not raise."""
        try:
            flight.outcome = _noticed(flight.call, self._gateway.conclude(flight.call))
            if flight.state is None:
                self._answer(flight)
        except Exception as error:
            flight.peers.pop(flight.call, None)
            flight.turn.fail(error)
        while flight.asked:
            flight.asked.popitem()[1].answered.set()
        self._gateway.record(flight.call)

    def _answer(self, flight: _Flight) -> None:
        del flight.peers[flight.call]
        if isinstance(flight.outcome, Exception):
            flight.turn.fail(flight.outcome)
        elif flight.outcome is not None:
            flight.turn.succeed(flight.outcome)

    def _abandon(self, flight: _Flight, reason: str) -> None:
        self._unpark(flight)
        flight.call.cancel(reason)
        flight.peers.pop(flight.call, None)

    async def _expire(self, flight: _Flight, parking: trio.CancelScope) -> None:
        with parking:
            await trio.sleep(PARKED_FOR)
        if not parking.cancel_called:
            self._abandon(flight, "the client did not answer")

    def _unpark(self, flight: _Flight) -> None:
        if flight.state is not None and flight.parking is not None:
            del self._parked[flight.state]
            flight.state = None
            flight.parking.cancel()

    def _park(self, flight: _Flight) -> None:
        if not flight.asked or not flight.turn.open:
            return
        state = flight.state = secrets.token_urlsafe(24)
        self._parked[state] = flight
        flight.parking = trio.CancelScope()
        self._nursery.start_soon(self._expire, flight, flight.parking)
        requests = {key: _modern_request(asked.question) for key, asked in flight.asked.items()}
        flight.turn.succeed(
            {"resultType": "input_required", "inputRequests": requests, "requestState": state}
        )

    def _resume(self, flight: _Flight, turn: Turn) -> None:
        def subject(one: Turn) -> list[object]:
            params = one.request.params
            return [
                one.request.method,
                params.get("name"),
                params.get("uri"),
                params.get("arguments") or {},
            ]

        if subject(turn) != subject(flight.turn):
            raise ServerError(messages.INVALID_PARAMS, "this requestState is for another request")
        self._unpark(flight)
        flight.turn, turn.on_cancel = turn, flight.call.cancel
        if flight.outcome is not None:
            self._answer(flight)
        for key, answer in as_object(turn.request.params.get("inputResponses")).items():
            if key in flight.asked and as_object(answer):
                asked = flight.asked.pop(key)
                asked.answer = answer
                asked.answered.set()
        self._park(flight)


def _forwarded(turn: Turn) -> Json:
    """The request's parameters, checked, as the server should get them."""
    params = dict(turn.request.params)
    kind = kind_of(turn.request.method, params)
    subject = (
        as_object(params.get("ref")) if turn.request.method == "completion/complete" else params
    )
    key = kind.key if kind else ""
    if not isinstance(subject.get(key), str) or not subject[key]:
        raise ServerError(messages.INVALID_PARAMS, f'"{key}" must be a string that is not empty')
    if params.get("arguments") is None:
        params.pop("arguments", None)
    elif not isinstance(params["arguments"], dict):
        raise ServerError(messages.INVALID_PARAMS, '"arguments" must be an object')
    params.pop("task", None)  # tasks are not offered, so this is an ordinary call
    params.pop("_meta", None)
    if meta := {name: value for name, value in turn.meta.items() if name not in _OUR_META}:
        params["_meta"] = meta
    return params


def _noticed(call: Call, result: Json | Exception) -> Json | Exception:
    if call.restarted and isinstance(result, dict):
        result["content"].append(text_block(outbound.restart_notice(call.server or "")))
    return result


def _modern_request(question: Question) -> Json:
    params = {key: value for key, value in question.params.items() if key != "elicitationId"}
    return {"method": question.method, "params": params}
