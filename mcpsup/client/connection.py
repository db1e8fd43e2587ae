"""Requests and answers over one transport: ids, progress, cancellation and a server's questions.

The transport's reader calls in here, and nothing here awaits on its behalf: a question gets a task
of its own, and everything else is a callback that returns at once.
"""

from collections.abc import Callable, Coroutine
from typing import Any, Final, Protocol

import trio

from mcpsup.client.exchange import BadReply, Exchange
from mcpsup.errors import ServerError
from mcpsup.protocol import inbound, messages, revisions
from mcpsup.protocol.codec import Json, as_object, is_number
from mcpsup.protocol.messages import Malformed, Message, Notification, Request, RequestId, Response
from mcpsup.text import quoted
from mcpsup.transports.base import Stream, Transport

MAX_QUESTIONS: Final = 64
MAX_ROUNDS: Final = 100
# A server that asks without reading gets no more answers past this many unsent messages.
_MAX_BACKLOG: Final = 1024
# Between rounds that ask nothing, where the server only says "not yet".
_POLL_PAUSE: Final = 0.25


class Owner(Protocol):
    """Whoever holds the connection."""

    async def answer(self, method: str, params: Json, about: Exchange | None) -> Json:
        """Answer a server's question, or refuse it with a ServerError."""

    def on_notification(self, method: str, params: Json) -> None: ...

    def on_output(self, stream: Stream, line: str) -> None: ...

    def on_drained(self) -> None: ...

    def warn(self, message: str) -> None: ...


class Connection:
    transport: Transport  # set as soon as the launch has returned

    def __init__(self, owner: Owner, nursery: trio.Nursery) -> None:
        self._owner = owner
        self._nursery = nursery
        self._last_id = 0
        self._pending: dict[int, Exchange] = {}
        self._questions: dict[RequestId | Exchange, trio.CancelScope] = {}
        self.modern = False
        self.last_heard = trio.current_time()
        self.heard = trio.Event()  # set by any message; whoever waits for one replaces it
        self.latest_answered = 0  # the highest id that has had an answer
        self.on_output = owner.on_output
        self.on_drained = owner.on_drained
        self.warn = owner.warn

    def start(self, exchange: Exchange, *, modern: bool | None = None) -> None:
        """Send a request. Raises TypeError if its parameters are not JSON."""
        self._last_id += 1
        id, params = self._last_id, exchange.params
        meta = dict(as_object(params.get("_meta")))
        if exchange.on_progress is not None:
            meta["progressToken"] = id
        if self.modern if modern is None else modern:
            meta[revisions.PROTOCOL_VERSION] = revisions.MODERN
            meta[revisions.CLIENT_CAPABILITIES] = exchange.capabilities
            meta[revisions.CLIENT_INFO] = revisions.IDENTITY
        elif "requestState" in params:
            # A legacy server issues none, and would take this for a new call and run it again.
            exchange.error = ServerError(messages.INVALID_PARAMS, "unknown or expired requestState")
            exchange.on_done(exchange)
            return
        if meta:
            params = {**params, "_meta": meta}
        exchange.receipt = self.transport.send(messages.request(id, exchange.method, params))
        exchange.id = id
        self._pending[id] = exchange

    async def request(self, method: str, params: Json | None = None) -> Json:
        """A request of our own. Raises ServerError or BadReply."""
        done = trio.Event()
        exchange = Exchange(method, params or {}, lambda _: done.set())
        self.start(exchange)
        try:
            await done.wait()
        finally:
            self.abandon(exchange)
        return exchange.unwrap()

    def notify(self, method: str, params: Json | None = None) -> None:
        self.transport.send(messages.notification(method, params))

    def abandon(self, exchange: Exchange, *, reason: str | None = None) -> None:
        """Take no answer to this any more. With a reason, the server is told to cancel."""
        if scope := self._questions.get(exchange):
            scope.cancel()
        if self._pending.pop(exchange.id, None) and reason:
            self.notify("notifications/cancelled", {"requestId": exchange.id, "reason": reason})

    def was_read(self, exchange: Exchange) -> bool:
        return exchange.rounds > 0 or self.transport.was_read(exchange.receipt)

    @property
    def probe_method(self) -> str:
        return "server/discover" if self.modern else "ping"

    def on_message(self, message: Message) -> bool:
        match message:
            case Response():
                self._on_response(message)
            case Notification():
                self._on_notification(message.method, message.params)
            case Request():
                self._on_request(message)
            case Malformed(is_response=True):
                if exchange := self._claim(message.id):
                    exchange.error = BadReply(message.reason)
                    exchange.on_done(exchange)
            case _:
                return False
        self.last_heard = trio.current_time()
        self.heard.set()
        return True

    def _claim(self, id: RequestId | None) -> Exchange | None:
        """The exchange that this id answers. There is none for a late or made-up answer."""
        number = _our_id(id)
        if number <= self._last_id:
            self.latest_answered = max(self.latest_answered, number)
        return self._pending.pop(number, None)

    def _on_response(self, response: Response) -> None:
        exchange = self._claim(response.id)
        if exchange is None:
            return
        exchange.error = response.error
        if response.error is None:
            try:
                exchange.result = inbound.result(exchange.method, response.result)
            except ValueError as error:
                exchange.error = BadReply(str(error))
        if exchange.error or "resultType" not in exchange.result or exchange.relays_input:
            exchange.on_done(exchange)
        else:
            exchange.rounds += 1
            self._ask(exchange, self._next_round, exchange)

    def _on_notification(self, method: str, params: Json) -> None:
        if method == "notifications/progress":
            exchange = self._pending.get(_our_id(params.get("progressToken")))
            if exchange and exchange.on_progress:
                exchange.on_progress(_progress(params))
        elif method == "notifications/cancelled":
            id = messages.as_id(params.get("requestId"))
            exchange = self._pending.get(_our_id(id))
            # A server may cancel its own questions, and of our requests only a subscription.
            if exchange and exchange.method == "subscriptions/listen":
                self._on_response(Response(id, {}))
            elif id is not None and id in self._questions:
                self._questions[id].cancel()
        else:
            self._owner.on_notification(method, params)

    def _on_request(self, request: Request) -> None:
        if self.transport.backlog > _MAX_BACKLOG or request.id in self._questions:
            return
        if request.method == "ping":
            self.transport.send(messages.success(request.id, {}))
        elif len(self._questions) >= MAX_QUESTIONS:
            error = ServerError(messages.INTERNAL_ERROR, "too many questions are open")
            self.transport.send(messages.refusal(request.id, error))
        else:
            self._ask(request.id, self._respond, request)

    def _ask(
        self, key: RequestId | Exchange, work: Callable[..., Coroutine[Any, Any, None]], *args: Any
    ) -> None:
        scope = self._questions[key] = trio.CancelScope()

        async def run() -> None:
            try:
                with scope:
                    await work(*args)
            finally:
                if self._questions.get(key) is scope:
                    del self._questions[key]

        self._nursery.start_soon(run)

    async def _answer(self, method: Any, params: Json, about: Exchange | None) -> Json:
        if not isinstance(method, str) or method not in revisions.QUESTIONS:
            raise ServerError(messages.METHOD_NOT_FOUND, f"unknown method {quoted(str(method))}")
        return await self._owner.answer(method, params, about)

    async def _respond(self, request: Request) -> None:
        """A legacy server asks with a request of its own."""
        try:
            result = await self._answer(request.method, request.params, None)
            self.transport.send(messages.success(request.id, result))
        except ServerError as error:
            self.transport.send(messages.refusal(request.id, error))

    async def _next_round(self, exchange: Exchange) -> None:
        """A modern server asks in its result, and wants the request again with the answers."""
        asked, state = as_object(exchange.result.get("inputRequests")), exchange.result
        params = {k: v for k, v in exchange.params.items() if k not in _ROUND_KEYS}
        try:
            if exchange.rounds > MAX_ROUNDS:
                raise BadReply(f"it still wants more input after {MAX_ROUNDS} rounds")
            for key, question in asked.items():
                method, details = (
                    as_object(question).get("method"),
                    as_object(question).get("params"),
                )
                answer = await self._answer(method, as_object(details), exchange)
                params.setdefault("inputResponses", {})[key] = answer
        except (ServerError, BadReply) as error:
            exchange.error = error
            exchange.on_done(exchange)
            return
        await trio.sleep(0 if asked else _POLL_PAUSE)
        if state.get("requestState") is not None:
            params["requestState"] = state["requestState"]
        exchange.params = params
        self.start(exchange)


_ROUND_KEYS: Final = ("inputResponses", "requestState")


def _our_id(value: Any) -> int:
    """Our ids are positive numbers, which some servers send back as text."""
    id = messages.as_id(value)
    if isinstance(id, str):
        return int(id) if id.isascii() and id.isdigit() and len(id) < 20 else 0
    return id or 0


def _progress(params: Json) -> Json:
    sound = {
        "progressToken": False,
        "total": is_number(params.get("total")),
        "message": isinstance(params.get("message"), str),
    }
    progress = {key: value for key, value in params.items() if sound.get(key, True)}
    return progress if is_number(progress.get("progress")) else {**progress, "progress": 0}
