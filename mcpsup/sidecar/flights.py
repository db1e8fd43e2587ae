"""A client's calls in flight, and parking one while a modern client answers a question.

A legacy server asks in the middle of a call and waits. A modern client can only be asked in a
result, after which it sends the request again. So the call stays in flight, parked under a random
`requestState`, and the repeated request takes it up again: the server sees one call.
"""

import itertools
import secrets
from collections.abc import Sequence
from typing import Final

import attrs
import trio

from mcpsup.errors import ServerError
from mcpsup.protocol import messages, outbound, revisions
from mcpsup.protocol.codec import Json, as_object
from mcpsup.protocol.inbound import text_block
from mcpsup.sidecar.turn import Turn, log_level
from mcpsup.sidecar.view import View
from mcpsup.supervision.call import Call, kind_of
from mcpsup.supervision.clients import Client, Question, answerable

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
    turn: Turn  # the latest request for it
    asked: dict[str, _Asked] = attrs.Factory(dict)
    state: str | None = None  # while it is parked
    resumed: trio.Event = attrs.Factory(trio.Event)
    expiry: trio.CancelScope = attrs.Factory(trio.CancelScope)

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
        flight = self._flights[call] = _Flight(call, turn)
        call.on_progress, turn.on_cancel = flight.report_progress, call.cancel
        self._nursery.start_soon(self._fly, flight)
        await self._gateway.submit(call)

    def cancel_all(self, reason: str) -> None:
        for flight in self._flights.values():
            flight.call.cancel(reason)
            flight.expiry.cancel()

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

    async def _fly(self, flight: _Flight) -> None:
        try:
            with flight.expiry:
                try:
                    outcome: Json | Exception = _noticed(
                        flight.call, await self._gateway.outcome(flight.call)
                    )
                except Exception as error:
                    outcome = error
                self._drop_questions(flight)
                if flight.state is not None:
                    await flight.resumed.wait()
                if isinstance(outcome, Exception):
                    flight.turn.fail(outcome)
                else:
                    flight.turn.succeed(outcome)
        finally:
            self._drop_questions(flight)
            del self._flights[flight.call]
            self._parked.pop(flight.state or "", None)

    def _drop_questions(self, flight: _Flight) -> None:
        while flight.asked:
            flight.asked.popitem()[1].answered.set()

    def _park(self, flight: _Flight) -> None:
        if not flight.asked or not flight.turn.open:
            return
        state = flight.state = secrets.token_urlsafe(24)
        self._parked[state] = flight
        flight.resumed = trio.Event()
        flight.expiry.deadline = trio.current_time() + PARKED_FOR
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
        del self._parked[flight.state or ""]
        flight.state, flight.turn, turn.on_cancel = None, turn, flight.call.cancel
        flight.expiry.deadline = float("inf")
        flight.resumed.set()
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


def _noticed(call: Call, result: Json) -> Json:
    if call.restarted:
        result["content"].append(text_block(outbound.restart_notice(call.server or "")))
    return result


def _modern_request(question: Question) -> Json:
    params = {key: value for key, value in question.params.items() if key != "elicitationId"}
    return {"method": question.method, "params": params}
