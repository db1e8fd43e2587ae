"""A client's calls in flight, and parking one while a modern client answers a question.

A legacy server asks in the middle of a call and waits. A modern client can only be asked in a
result, after which it sends the request again. So the call stays in flight, parked under a random
`requestState`, and the repeated request takes it up again: the server sees one call.
"""

import itertools
import secrets
from collections.abc import Callable, Sequence
from functools import partial
from typing import Final

import attrs
import trio

from mcpsup.errors import Closed, ServerError
from mcpsup.protocol import messages, revisions, translate
from mcpsup.protocol.codec import Json, as_object
from mcpsup.protocol.repair import text_block
from mcpsup.sidecar.client_view import View
from mcpsup.sidecar.inbound_request import InboundRequest, log_level
from mcpsup.sidecar.params import forwarded, is_same_call
from mcpsup.supervision.caller import Client, Question, answerable
from mcpsup.supervision.reply import Outcome, Reply
from mcpsup.supervision.request import CallRequest

PARKED_FOR: Final = 600
MAX_PARKED: Final = 1024


@attrs.define
class _OpenQuestion:
    question: Question
    answered: trio.Event = attrs.Factory(trio.Event)
    answer: Json = attrs.Factory(dict)


class _PendingCall:
    """A call, with the request of the client's that is to get its answer."""

    def __init__(
        self,
        request: CallRequest,
        inbound: InboundRequest,
        peers: dict[Reply, "_PendingCall"],
        on_done: Callable[["_PendingCall"], None],
    ) -> None:
        self.request = request
        self.reply = Reply(partial(on_done, self))
        self.reply.follow_progress(self.report_progress)
        self.inbound = inbound  # the latest request for it
        self.peers = peers  # its client's, though another request may take it up
        self.asked: dict[str, _OpenQuestion] = {}
        self.state: str | None = None  # while it is parked
        self.parking: trio.CancelScope | None = None
        self.outcome: Outcome | None = None

    def drop_questions(self) -> None:
        while self.asked:
            self.asked.popitem()[1].answered.set()

    def report_progress(self, progress: Json) -> None:
        token = messages.as_id(self.inbound.meta.get("progressToken"))
        if token is not None and self.inbound.open:
            params = {**progress, "progressToken": token}
            self.inbound.send(messages.notification("notifications/progress", params))


class PendingCalls:
    """Turns one client's requests into calls, and the calls' outcomes into answers."""

    def __init__(self, view: View, client: Client, nursery: trio.Nursery) -> None:
        self._router = view.gateway.calls
        self._server = view.server
        self._client = client
        self._nursery = nursery
        self._pending_calls: dict[Reply, _PendingCall] = {}
        self._parked: dict[str, _PendingCall] = view.parked
        self._keys = itertools.count(1)

    def __len__(self) -> int:
        return len(self._pending_calls)

    def begin(self, inbound: InboundRequest) -> None:
        state = inbound.request.params.get("requestState")
        if isinstance(state, str) and state in self._parked:
            self._resume(self._parked[state], inbound)
            return
        method, meta = inbound.request.method, inbound.meta
        level = meta.get(revisions.LOG_LEVEL)
        request = CallRequest(
            self._client,
            method,
            forwarded(method, inbound.request.params),
            self._server,
            capabilities=answerable(meta[revisions.CLIENT_CAPABILITIES])
            if inbound.modern
            else None,
            log_level=None if level is None else log_level(level),
        )
        pending = _PendingCall(request, inbound, self._pending_calls, self._on_done)
        self._pending_calls[pending.reply], inbound.on_cancel = pending, pending.reply.cancel
        self._router.submit(request, pending.reply)

    def cancel_all(self, reason: str) -> None:
        for pending in list(self._pending_calls.values()):
            self._abandon(pending, reason)

    def refuse_unsent(self) -> None:
        for reply in [reply for reply in self._pending_calls if not reply.attempts]:
            reply.cancel(outcome=Closed)

    def request_of(self, calls: Sequence[Reply]) -> InboundRequest | None:
        """The request that a question about these calls belongs to."""
        pending_calls = [self._pending_calls[call] for call in calls if call in self._pending_calls]
        return pending_calls[-1].inbound if pending_calls else None

    async def ask(self, question: Question, calls: Sequence[Reply]) -> Json:
        """Put a question to a modern client, in the answer to one of these calls."""
        pending_calls = [self._pending_calls[call] for call in calls if call in self._pending_calls]
        pending_calls = [pending for pending in pending_calls if pending.inbound.modern]
        if not pending_calls:
            raise ServerError(
                messages.INTERNAL_ERROR, "this client can be asked only during a call"
            )
        if len(self._parked) >= MAX_PARKED:
            raise ServerError(messages.INTERNAL_ERROR, "too many calls are waiting for an answer")
        # A server mostly asks soon after a call, so the newest is the likeliest cause.
        pending = next((one for one in pending_calls[::-1] if one.inbound.open), pending_calls[-1])
        key = f"q{next(self._keys)}"
        asked = pending.asked[key] = _OpenQuestion(question)
        try:
            self._park(pending)
            await asked.answered.wait()
        finally:
            pending.asked.pop(key, None)
        if not asked.answer:
            raise ServerError(messages.INTERNAL_ERROR, "the client did not answer")
        return asked.answer

    def _on_done(self, pending: _PendingCall) -> None:
        """The call has ended. This runs in the task that ended it, so it must not raise."""
        try:
            pending.outcome = _noticed(
                pending.reply, self._router.conclude(pending.request, pending.reply)
            )
            if pending.state is None:
                self._answer(pending)
        except Exception as error:
            pending.peers.pop(pending.reply, None)
            pending.inbound.fail(error)
        if pending.state is None:  # otherwise the client may yet answer, for another call's sake
            pending.drop_questions()
        self._router.record(pending.request, pending.reply)

    def _answer(self, pending: _PendingCall) -> None:
        del pending.peers[pending.reply]
        if isinstance(pending.outcome, Exception):
            pending.inbound.fail(pending.outcome)
        elif pending.outcome is not None:
            pending.inbound.succeed(pending.outcome)

    def _abandon(self, pending: _PendingCall, reason: str) -> None:
        self._unpark(pending)
        pending.reply.cancel(reason)
        pending.peers.pop(pending.reply, None)
        pending.drop_questions()

    async def _expire(self, pending: _PendingCall, parking: trio.CancelScope) -> None:
        with parking:
            await trio.sleep(PARKED_FOR)
        if not parking.cancel_called:
            self._abandon(pending, "the client did not answer")

    def _unpark(self, pending: _PendingCall) -> None:
        if pending.state is not None and pending.parking is not None:
            del self._parked[pending.state]
            pending.state = None
            pending.parking.cancel()

    def _park(self, pending: _PendingCall) -> None:
        if not pending.asked or not pending.inbound.open:
            return
        state = pending.state = secrets.token_urlsafe(24)
        self._parked[state] = pending
        pending.parking = trio.CancelScope()
        self._nursery.start_soon(self._expire, pending, pending.parking)
        requests = {key: _modern_request(asked.question) for key, asked in pending.asked.items()}
        pending.inbound.succeed(
            {"resultType": "input_required", "inputRequests": requests, "requestState": state}
        )

    def _resume(self, pending: _PendingCall, inbound: InboundRequest) -> None:
        if not is_same_call(inbound.request, pending.inbound.request):
            raise ServerError(messages.INVALID_PARAMS, "this requestState is for another request")
        self._unpark(pending)
        pending.inbound, inbound.on_cancel = inbound, pending.reply.cancel
        for key, answer in as_object(inbound.request.params.get("inputResponses")).items():
            if key in pending.asked and as_object(answer):
                asked = pending.asked.pop(key)
                asked.answer = answer
                asked.answered.set()
        if pending.outcome is not None:
            self._answer(pending)
            pending.drop_questions()
        self._park(pending)


def _noticed(reply: Reply, result: Outcome) -> Outcome:
    if reply.restarted and reply.route is not None and isinstance(result, dict):
        result["content"].append(text_block(translate.restart_notice(reply.route.server)))
    return result


def _modern_request(question: Question) -> Json:
    params = {key: value for key, value in question.params.items() if key != "elicitationId"}
    return {"method": question.method, "params": params}
