"""What servers send to one client unasked: their notifications and their questions."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Final

import attrs

from mcpsup.errors import ServerError
from mcpsup.protocol import messages, methods, tasks
from mcpsup.protocol.codec import Json
from mcpsup.sidecar.client_run_tasks import ClientRunTasks
from mcpsup.sidecar.client_task import ClientTask
from mcpsup.sidecar.inbound_request import InboundRequest
from mcpsup.sidecar.pending_calls import PendingCalls
from mcpsup.sidecar.questions import Questions
from mcpsup.sidecar.subscription_requests import ListenRequests
from mcpsup.supervision.caller import Client, Question
from mcpsup.supervision.reply import Reply

_MAX_EARLY: Final = 100


class ToClient:
    """Sends each with the request or the task that it belongs to, in the form of that one's era."""

    def __init__(
        self,
        client: Client,
        send: Callable[[Json], None],
        calls: PendingCalls,
        listens: ListenRequests,
    ) -> None:
        self._client = client
        self._send = send
        self._calls = calls
        self._listens = listens
        self.questions = Questions()  # to a legacy client
        self.client_run_tasks = ClientRunTasks()
        self.is_greeted = False  # `initialize` has been answered
        self._early: deque[Json] = deque(maxlen=_MAX_EARLY)  # notifications from before that

    def on_initialized(self) -> None:
        self.questions.allowed.set()
        while self.is_greeted and self._early:
            self._send(self._early.popleft())

    def notify(self, server: str, method: str, params: Json, calls: Sequence[Reply]) -> None:
        inbound, is_modern = self._calls.request_of(calls), self._client.is_modern
        if method == "notifications/resources/updated":
            self._listens.on_updated(params)
        elif method == "notifications/message" and self._client.endpoint is None:
            params = {"logger": server, **params}
        message = messages.notification(method, params)
        if inbound is not None and inbound.open:
            inbound.send(message)
        elif self.is_greeted or (is_modern and methods.is_unknown(method)):
            self._send(message)
        elif not is_modern:  # a server may be through its handshake before the client is
            self._early.append(message)

    async def ask(self, question: Question, calls: Sequence[Reply]) -> Json:
        if self._client.is_gone:
            raise ServerError(messages.INTERNAL_ERROR, "the client has gone")
        self.client_run_tasks.check(question)
        return self.client_run_tasks.on_answer(question, await self._ask(question, calls))

    async def _ask(self, question: Question, calls: Sequence[Reply]) -> Json:
        if (held := self._calls.task_of(calls)) is not None:
            return await self._ask_in_task(question, *held)
        inbound = self._calls.request_of(calls)
        if inbound.modern if inbound else self._client.is_modern:
            return await self._calls.ask(question, calls)

        def send(message: Json) -> None:
            (inbound.send if inbound and inbound.open else self._send)(message)

        return await self.questions.ask(question, send)

    async def _ask_in_task(
        self, question: Question, task: ClientTask, call: InboundRequest
    ) -> Json:
        if call.modern:
            return await task.questions.ask(question)
        with task.questions.holding(question):
            if call.send != self._send:  # over HTTP, the way to the client is its `tasks/result`
                await task.until(lambda: task.result_streams or task.outcome is not None)
            if task.outcome is not None:
                raise ServerError(messages.INTERNAL_ERROR, "its task has ended")
            question = attrs.evolve(question, params=tasks.related(question.params, task.id))
            return tasks.related(await self.questions.ask(question, task.send), None)
