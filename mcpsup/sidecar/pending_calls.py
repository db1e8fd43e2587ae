"""A client's calls in flight, and parking one while a modern client answers a question.

A legacy server asks in the middle of a call and waits. A modern client can only be asked in a
result, after which it sends the request again. So the call stays in flight, parked under a random
`requestState`, and the repeated request takes it up again: the server sees one call.

A call for which the client has been given a task stays in flight too. The task gets its outcome.
"""

import secrets
from collections.abc import Callable, Sequence
from functools import partial
from typing import Final

import trio

from mcpsup.client.server_task import ServerTask
from mcpsup.errors import CallFailed, Closed, ServerError
from mcpsup.protocol import capabilities, messages, methods, revisions, translate
from mcpsup.protocol.codec import Json, as_object, kind_of
from mcpsup.protocol.repair import text_block
from mcpsup.sidecar.client_task import ClientTask, finished_task
from mcpsup.sidecar.client_view import View
from mcpsup.sidecar.inbound_request import InboundRequest, log_level
from mcpsup.sidecar.open_questions import OpenQuestions
from mcpsup.sidecar.params import forwarded, is_same_call
from mcpsup.sidecar.task_store import MAX_TASKS
from mcpsup.supervision.caller import Client, Question
from mcpsup.supervision.reply import Outcome, Reply
from mcpsup.supervision.request import CallRequest

PARKED_FOR: Final = 600
MAX_PARKED: Final = 1024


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
        self.inbound = inbound  # the latest request for it
        self.peers = peers  # its client's, though another request may take it up
        self.questions: OpenQuestions | None = None
        self.state: str | None = None  # while it is parked
        self.parking: trio.CancelScope | None = None
        self.task: ClientTask | None = None
        self.outcome: Outcome | None = None
        if "progressToken" in inbound.meta:
            self.reply.follow_progress(self.report_progress)

    def drop_questions(self) -> None:
        if self.questions is not None:
            self.questions.drop()

    def report_progress(self, progress: Json) -> None:
        token = messages.as_id(self.inbound.meta.get("progressToken"))
        params = {**progress, "progressToken": token}
        if token is not None and self.inbound.open:
            self.inbound.send(messages.notification("notifications/progress", params))
        elif token is not None and self.task is not None and not self.inbound.modern:
            self.task.send(messages.notification("notifications/progress", params))


class PendingCalls:
    """Turns one client's requests into calls, and the calls' outcomes into answers."""

    def __init__(
        self, view: View, client: Client, send: Callable[[Json], None], nursery: trio.Nursery
    ) -> None:
        self._view = view
        self._send = send
        self._router = view.gateway.calls
        self._server = view.server
        self._client = client
        self._nursery = nursery
        self._pending_calls: dict[Reply, _PendingCall] = {}
        self._parked: dict[str, _PendingCall] = view.parked

    def __len__(self) -> int:
        return len(self._pending_calls)

    def begin(self, inbound: InboundRequest) -> None:
        state = inbound.request.params.get("requestState")
        if isinstance(state, str) and state in self._parked:
            self._resume(self._parked[state], inbound)
            return
        method, client = inbound.request.method, self._client
        level, stated = inbound.meta.get(revisions.LOG_LEVEL), None
        if inbound.modern:
            stated = capabilities.of_client(inbound.capabilities)
        request = CallRequest(
            client,
            method,
            forwarded(method, inbound.request.params),
            self._server,
            capabilities=stated,
            log_level=None if level is None else log_level(level),
            task=self._task_wanted(inbound, stated),
            audience=inbound.audience,
        )
        pending = _PendingCall(request, inbound, self._pending_calls, self._on_done)
        self._pending_calls[pending.reply], inbound.on_cancel = pending, pending.reply.cancel
        if request.task is not None:
            pending.reply.follow_task(partial(self._on_task, pending))
        if inbound.span is not None:
            inbound.span.follow(request, pending.reply)
        self._router.submit(request, pending.reply)

    def _task_wanted(self, inbound: InboundRequest, stated: Json | None) -> Json | None:
        """At its limit a modern client waits for the result, since it is not its choice anyway."""
        if stated is not None:
            has_tasks = capabilities.has_extension(stated, revisions.TASKS)
            return {} if has_tasks and self._view.tasks.reserve(self._client) else None
        task = inbound.request.params.get("task")
        method = inbound.request.method
        is_asked = task is not None and (method == "tools/call" or methods.is_unknown(method))
        if not (is_asked and kind_of(task) is dict and self._view.offers_tasks(inbound.revision)):
            return None
        if not self._view.tasks.reserve(self._client):
            reason = f"{MAX_TASKS:,} tasks are running already; this one did not run"
            raise ServerError(translate.CALL_FAILED, reason)
        return as_object(task)

    def cancel_all(self, reason: str) -> None:
        for pending in list(self._pending_calls.values()):
            self._abandon(pending, reason)

    def refuse_unsent(self) -> None:
        for reply in list(self._pending_calls):
            if not (reply.attempts or reply.shares_attempt):
                reply.cancel(outcome=Closed)

    def request_of(self, calls: Sequence[Reply]) -> InboundRequest | None:
        """The request that a question about these calls belongs to."""
        waiting = [pending for pending in self._among(calls) if pending.task is None]
        return waiting[-1].inbound if waiting else None

    def task_of(self, calls: Sequence[Reply]) -> tuple[ClientTask, InboundRequest] | None:
        """Likewise the task, if all have become tasks, with the request that made it."""
        found = self._among(calls)
        if found and (task := found[-1].task) and all(pending.task for pending in found):
            return task, found[-1].inbound
        return None

    async def ask(self, question: Question, calls: Sequence[Reply]) -> Json:
        """Put a question to a modern client, in the answer to one of these calls."""
        found = [one for one in self._among(calls) if one.inbound.modern and one.task is None]
        if not found:
            raise ServerError(
                messages.INTERNAL_ERROR, "this client can be asked only during a call"
            )
        if len(self._parked) >= MAX_PARKED:
            raise ServerError(messages.INTERNAL_ERROR, "too many calls are waiting for an answer")
        # A server mostly asks soon after a call, so the newest is the likeliest cause.
        pending = next((one for one in found[::-1] if one.inbound.open), found[-1])
        if pending.questions is None:
            pending.questions = OpenQuestions(partial(self._park, pending))
        return await pending.questions.ask(question)

    def _among(self, calls: Sequence[Reply]) -> list[_PendingCall]:
        own = self._pending_calls
        return [own[reply] for call in calls for reply in call.callers if reply in own]

    def _on_task(self, pending: _PendingCall, server_task: ServerTask) -> None:
        """If the call is parked, the next news of its task will do."""
        if pending.task is not None and self._view.tasks.is_abandoned(pending.task):
            pending.reply.cancel("its client no longer asks for it")
        elif pending.task is not None:
            pending.task.note_change()
        elif pending.inbound.open:
            self._give_task(pending, server_task)

    def _give_task(self, pending: _PendingCall, server_task: ServerTask) -> None:
        route, configs = pending.reply.route, self._view.gateway.servers.configs
        patience = configs[route.server].max_timeout if route and route.server in configs else 0
        task = ClientTask(pending.request, pending.reply, server_task, self._send, patience)
        pending.task = task
        self._view.tasks.add(task)
        if (inbound := pending.inbound).modern:
            inbound.succeed(task.creation(modern=True))
        else:
            inbound.answer(task.creation(modern=False))
            task.note_change()

    def _on_done(self, pending: _PendingCall) -> None:
        """The call has ended. This runs in the task that ended it, so it must not raise."""
        if pending.request.task is not None:
            self._view.tasks.release(self._client)
        try:
            pending.outcome = _noticed(
                pending.reply, self._router.conclude(pending.request, pending.reply)
            )
            if pending.state is None:
                self._answer(pending)
        except Exception as error:
            pending.peers.pop(pending.reply, None)
            pending.inbound.fail(error)
        # While it is parked the client may yet answer, for another call's sake.
        if pending.questions is not None and pending.state is None:
            pending.drop_questions()
        self._router.record(pending.request, pending.reply)

    def _answer(self, pending: _PendingCall) -> None:
        del pending.peers[pending.reply]
        if pending.request.task is not None and self._owes_task(pending):
            self._give_task(pending, finished_task(pending.request.task))
        if pending.task is not None and pending.outcome is not None:
            pending.task.end(pending.outcome)
            self._view.tasks.on_ended(pending.task)
        elif isinstance(pending.outcome, Exception):
            pending.inbound.fail(pending.outcome)
        elif pending.outcome is not None:
            pending.inbound.succeed(pending.outcome)

    def _owes_task(self, pending: _PendingCall) -> bool:
        """A legacy client that asks for a task cannot take a result. A legacy server knows that."""
        if pending.task is not None or pending.inbound.modern or not pending.inbound.open:
            return False
        route, servers = pending.reply.route, self._view.gateway.servers
        info = servers.server_info(route.server, "legacy") if route else None
        is_modern = info is not None and info.revision == revisions.MODERN
        return isinstance(pending.outcome, CallFailed) or (
            isinstance(pending.outcome, dict) and (is_modern or pending.reply.shares_attempt)
        )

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
        if not pending.questions or not pending.inbound.open:
            return
        state = pending.state = secrets.token_urlsafe(24)
        self._parked[state] = pending
        pending.parking = trio.CancelScope()
        self._nursery.start_soon(self._expire, pending, pending.parking)
        requests = pending.questions.as_requests()
        pending.inbound.succeed(
            {"resultType": "input_required", "inputRequests": requests, "requestState": state}
        )

    def _resume(self, pending: _PendingCall, inbound: InboundRequest) -> None:
        if not is_same_call(inbound.request, pending.inbound.request):
            raise ServerError(messages.INVALID_PARAMS, "this requestState is for another request")
        self._unpark(pending)
        if inbound.span is not None:
            inbound.span.continue_from(pending.inbound.span)
        pending.inbound, inbound.on_cancel = inbound, pending.reply.cancel
        if pending.questions is not None:
            pending.questions.answer(inbound.request.params.get("inputResponses"))
        if pending.outcome is not None:
            self._answer(pending)
            pending.drop_questions()
        self._park(pending)


def _noticed(reply: Reply, result: Outcome) -> Outcome:
    if reply.restarted and reply.route is not None and isinstance(result, dict):
        restored = reply.restored
        notice = translate.restart_notice(reply.route.server, restored.tools, restored.missing)
        result["content"].append(text_block(notice))
    return result
