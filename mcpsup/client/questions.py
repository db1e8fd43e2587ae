"""A server's questions. Each gets a task of its own, so that the reader never waits for a user."""

from collections.abc import Awaitable, Callable
from typing import Any, Final

import trio

from mcpsup.client.exchange import BadReply, Exchange, Sender
from mcpsup.errors import ServerError
from mcpsup.protocol import messages, revisions
from mcpsup.protocol.codec import Json, as_object
from mcpsup.protocol.messages import Request, RequestId
from mcpsup.text import quoted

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
        self._owner_answers = answer
        self._nursery = nursery
        self._open: dict[RequestId | Exchange | None, trio.CancelScope] = {}

    def on_request(self, request: Request, about: Exchange | None) -> None:
        """A legacy server asks with a request of its own."""
        transport = self._connection.transport
        if transport.backlog > _MAX_BACKLOG or request.id in self._open:
            return
        if request.method == "ping":
            transport.send(messages.success(request.id, {}))
        elif len(self._open) >= MAX_QUESTIONS:
            error = ServerError(messages.INTERNAL_ERROR, "too many questions are open")
            transport.send(messages.refusal(request.id, error))
        else:
            self._begin(request.id, lambda: self._respond(request, about))

    def on_input_required(self, exchange: Exchange) -> None:
        """A modern server asks in its result, and wants the request again with the answers."""
        exchange.rounds += 1
        self._begin(exchange, lambda: self._next_round(exchange))

    def cancel(self, key: RequestId | Exchange | None) -> None:
        if scope := self._open.get(key):
            scope.cancel()

    def _begin(self, key: RequestId | Exchange, work: Callable[[], Awaitable[None]]) -> None:
        scope = self._open[key] = trio.CancelScope()

        async def run() -> None:
            try:
                with scope:
                    await work()
            finally:
                if self._open.get(key) is scope:
                    del self._open[key]

        self._nursery.start_soon(run)

    async def _answer(self, method: Any, params: Any, about: Exchange | None) -> Json:
        if not isinstance(method, str) or method not in revisions.QUESTIONS:
            raise ServerError(messages.METHOD_NOT_FOUND, f"unknown method {quoted(str(method))}")
        return await self._owner_answers(method, as_object(params), about)

    async def _respond(self, request: Request, about: Exchange | None) -> None:
        try:
            result = await self._answer(request.method, request.params, about)
            self._connection.transport.send(messages.success(request.id, result))
        except ServerError as error:
            self._connection.transport.send(messages.refusal(request.id, error))

    async def _next_round(self, exchange: Exchange) -> None:
        asked = as_object(exchange.result.get("inputRequests"))
        params = {key: value for key, value in exchange.params.items() if key not in _ROUND_KEYS}
        try:
            if exchange.rounds > MAX_ROUNDS:
                raise BadReply(f"it still wants more input after {MAX_ROUNDS} rounds")
            for key, value in asked.items():
                question = as_object(value)
                answer = await self._answer(
                    question.get("method"), question.get("params"), exchange
                )
                params.setdefault("inputResponses", {})[key] = answer
        except (ServerError, BadReply) as error:
            await trio.lowlevel.checkpoint_if_cancelled()
            exchange.fail(error)
            return
        await trio.sleep(0 if asked else _POLL_PAUSE)
        if exchange.result.get("requestState") is not None:
            params["requestState"] = exchange.result["requestState"]
        exchange.params = params
        self._connection.start(exchange)
