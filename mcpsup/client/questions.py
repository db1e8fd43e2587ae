"""A server's questions. Each gets a task of its own, so that the reader never waits for a user."""

from collections.abc import Awaitable, Callable
from typing import Final

import trio

from mcpsup.client.background_work import BackgroundWork
from mcpsup.client.exchange import BadReply, Exchange, Sender
from mcpsup.errors import ServerError
from mcpsup.protocol import messages, tasks
from mcpsup.protocol.codec import Json, as_object
from mcpsup.protocol.messages import Request, RequestId

MAX_QUESTIONS: Final = 64
MAX_ROUNDS: Final = 100
# A server that asks without reading gets no more answers past this many unsent messages.
_MAX_BACKLOG: Final = 1024
# Between rounds that ask nothing, where the server only says "not yet".
_POLL_PAUSE: Final = 0.25
_ROUND_KEYS: Final = ("inputResponses", "requestState")

# Answers a question, which may be known to be about one request, or refuses with a ServerError.
Answer = Callable[[str, Json, Exchange | None], Awaitable[Json]]


class Questions:
    """Gets answers to a server's open questions, and sends them in the form of its era."""

    def __init__(self, connection: Sender, answer: Answer, nursery: trio.Nursery) -> None:
        self._connection = connection
        self._answer = answer
        self._open = BackgroundWork(nursery)

    def on_request(self, request: Request, about: Exchange | None) -> None:
        """A legacy server asks with a request of its own."""
        if self._connection.transport.backlog > _MAX_BACKLOG or request.id in self._open:
            return
        if request.method == "ping":
            self._connection.send(messages.success(request.id, {}))
        elif len(self._open) >= MAX_QUESTIONS:
            self.refuse(request, "too many questions are open")
        else:
            self._open.begin(request.id, lambda: self._respond(request, about))

    def refuse(self, request: Request, reason: str) -> None:
        if self._connection.transport.backlog <= _MAX_BACKLOG:
            error = ServerError(messages.INTERNAL_ERROR, reason)
            self._connection.send(messages.refusal(request.id, error))

    def on_input_required(self, exchange: Exchange) -> None:
        """A modern server asks in its result, and wants the request again with the answers."""
        exchange.rounds += 1
        self._open.begin(exchange, lambda: self._next_round(exchange))

    def cancel(self, key: RequestId | Exchange | None) -> None:
        self._open.cancel(key)

    async def _respond(self, request: Request, about: Exchange | None) -> None:
        # A client knows the task by another id.
        task_id = about.task.id if about and about.task else None
        params = tasks.related(request.params, None) if task_id else request.params
        try:
            result = await self._answer(request.method, params, about)
            result = tasks.related(result, task_id) if task_id else result
            self._connection.send(messages.success(request.id, result), about)
        except ServerError as error:
            self._connection.send(messages.refusal(request.id, error), about)

    async def _next_round(self, exchange: Exchange) -> None:
        asked = as_object(exchange.result.get("inputRequests"))
        params = {key: value for key, value in exchange.params.items() if key not in _ROUND_KEYS}
        try:
            if exchange.rounds > MAX_ROUNDS:
                raise BadReply(f"it still wants more input after {MAX_ROUNDS} rounds")
            for key, value in asked.items():
                question = as_object(value)
                answer = await self._answer(
                    str(question.get("method")), as_object(question.get("params")), exchange
                )
                params.setdefault("inputResponses", {})[key] = answer
        except (ServerError, BadReply) as error:
            await trio.lowlevel.checkpoint_if_cancelled()
            exchange.is_given_up = True
            exchange.fail(error)
            return
        await trio.sleep(0 if asked else _POLL_PAUSE)
        if exchange.result.get("requestState") is not None:
            params["requestState"] = exchange.result["requestState"]
        exchange.params = params
        self._connection.start(exchange)
