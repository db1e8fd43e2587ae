"""One client's conversation, in either era, apart from how its bytes travel."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Final

import trio

from mcpsup.errors import ServerError
from mcpsup.protocol import messages, outbound, revisions
from mcpsup.protocol.codec import Json, as_object
from mcpsup.protocol.messages import Malformed, Message, Notification, Request, RequestId, Response
from mcpsup.protocol.revisions import KINDS, LEGACY, MODERN
from mcpsup.sidecar.flights import Flights
from mcpsup.sidecar.questions import Questions
from mcpsup.sidecar.turn import Turn
from mcpsup.sidecar.view import View
from mcpsup.supervision.call import Call
from mcpsup.supervision.clients import Client, Question
from mcpsup.supervision.events import CatalogChanged
from mcpsup.supervision.router import KIND_OF
from mcpsup.text import quoted, shorten

MAX_OPEN_REQUESTS: Final = 10_000

_LISTS: Final = {kind.method: kind for kind in KINDS}


class Session:
    def __init__(
        self, view: View, client: Client, send: Callable[[Json], None], nursery: trio.Nursery
    ) -> None:
        self._view = view
        self._client = client
        self._send = send
        self._nursery = nursery
        self._turns: dict[RequestId, Turn] = {}
        self._listeners: dict[Turn, Json] = {}
        self._flights = Flights(view, client, nursery)
        self._questions = Questions()
        self._greeted = False  # `initialize` has been answered
        self._quiet = trio.Event()
        self.revision: str | None = None
        client.ask = self._ask
        view.gateway.watchers.append(self._on_catalog_changed)

    async def receive(self, message: Message, finish: Callable[[Json | None], None]) -> None:
        """Take a message. `finish` is called once, with its answer or with None."""
        match message:
            case Request():
                await self._on_request(message, finish)
                return
            case Notification():
                self._on_notification(message)
            case Response():
                self._questions.on_response(message)
            case Malformed(is_response=True):
                self._questions.on_unusable(message.id, message.reason)
            case Malformed():
                error = ServerError(message.code, f"Invalid message: {message.reason}")
                finish(outbound.error(message.id, error, self.revision))
                return
        finish(None)

    async def drained(self) -> None:
        """Wait until every request that will have an answer has had it."""
        while len(self._turns) > len(self._listeners):
            self._quiet = trio.Event()
            await self._quiet.wait()

    def close(self) -> None:
        self._view.gateway.watchers.remove(self._on_catalog_changed)
        for turn in list(self._listeners):
            turn.succeed({"_meta": {revisions.SUBSCRIPTION_ID: turn.request.id}})

    async def _on_request(self, request: Request, finish: Callable[[Json | None], None]) -> None:
        def end(answer: Json | None) -> None:
            if self._turns.get(request.id) is turn:
                del self._turns[request.id]
            self._listeners.pop(turn, None)
            self._quiet.set()
            finish(answer)

        turn = Turn(request, self.revision or LEGACY[0], self._view, self._send, end)
        try:
            if request.id in self._turns:
                raise ServerError(messages.INVALID_REQUEST, "a request with this id is still open")
            if max(len(self._turns), len(self._flights)) >= MAX_OPEN_REQUESTS:
                reason = f"{MAX_OPEN_REQUESTS:,} requests are open already; this one did not run"
                raise ServerError(outbound.CALL_FAILED, reason)
            self._settle_revision(turn)
            self._turns[request.id] = turn
            await self._begin(turn)
        except Exception as error:
            turn.fail(error)

    def _settle_revision(self, turn: Turn) -> None:
        """A request is legacy or modern by what it carries, so one client may use both."""
        request, stated = turn.request, turn.meta.get(revisions.PROTOCOL_VERSION)
        if request.method == "initialize":
            asked = request.params.get("protocolVersion")
            self.revision = turn.revision = asked if asked in LEGACY else LEGACY[0]
            self._client.introduce(as_object(request.params.get("capabilities")))
            return
        if (
            stated in (None, self.revision)
            and not turn.modern
            and request.method not in _MODERN_ONLY
        ):
            self._questions.allowed.set()
            return
        turn.revision = MODERN
        if isinstance(stated, str) and stated != MODERN:
            data = {"supported": list(revisions.SUPPORTED), "requested": stated}
            raise ServerError(revisions.UNSUPPORTED_VERSION, "Unsupported protocol version", data)
        capabilities = turn.meta.get(revisions.CLIENT_CAPABILITIES)
        if stated != MODERN or not isinstance(capabilities, dict):
            needed = f"{revisions.PROTOCOL_VERSION} and {revisions.CLIENT_CAPABILITIES}"
            raise ServerError(messages.INVALID_PARAMS, f"_meta must hold {needed}")
        if self.revision is None:
            self.revision = MODERN
            self._client.introduce(capabilities)

    async def _begin(self, turn: Turn) -> None:
        method = turn.request.method
        if method in KIND_OF:
            await self._flights.begin(turn)
        elif method in _LISTS:
            if turn.request.params.get("cursor"):
                raise ServerError(messages.INVALID_PARAMS, "Invalid cursor: lists have one page")
            self._answer_later(turn, self._view.listing, _LISTS[method])
        elif method == "initialize":
            self._answer_later(turn, self._initialize, turn.revision)
        elif method == "server/discover":
            self._answer_later(turn, self._discover)
        elif method == "subscriptions/listen":
            self._listen(turn)
        elif method == "ping" and not turn.modern:
            turn.succeed({})
        else:
            raise ServerError(messages.METHOD_NOT_FOUND, f"Method not found: {quoted(method)}")

    def _answer_later(self, turn: Turn, work: Callable[..., Awaitable[Json]], *args: Any) -> None:
        scope = trio.CancelScope()
        turn.on_cancel = lambda _: scope.cancel()

        async def answer() -> None:
            with scope:
                try:
                    turn.succeed(await work(*args))
                except Exception as error:
                    turn.fail(error)

        self._nursery.start_soon(answer)

    async def _initialize(self, revision: str) -> Json:
        description = await self._view.describe()
        self._greeted = True
        return {"protocolVersion": revision, "serverInfo": self._view.identity, **description}

    async def _discover(self) -> Json:
        return {"supportedVersions": list(revisions.SUPPORTED), **await self._view.describe()}

    def _listen(self, turn: Turn) -> None:
        asked = as_object(turn.request.params.get("notifications"))
        agreed = self._listeners[turn] = {k.filter: True for k in KINDS if asked.get(k.filter)}
        _tell(turn, "notifications/subscriptions/acknowledged", {"notifications": agreed})

    def _on_notification(self, notification: Notification) -> None:
        if notification.method == "notifications/initialized":
            self._questions.allowed.set()
        elif notification.method == "notifications/cancelled":
            id = messages.as_id(notification.params.get("requestId"))
            reason = notification.params.get("reason")
            if id is not None and id in self._turns:
                stated = isinstance(reason, str) and shorten(reason, 1000)
                self._turns[id].cancel(stated or "the client cancelled it")

    def _on_catalog_changed(self, event: CatalogChanged) -> None:
        if self._view.server not in (None, event.server):
            return
        kind = next(kind for kind in KINDS if kind.capability == event.kind)
        if self._greeted:
            self._send(messages.notification(kind.changed))
        for turn, agreed in self._listeners.items():
            if kind.filter in agreed:
                _tell(turn, kind.changed, {})

    async def _ask(self, question: Question, calls: Sequence[Call]) -> Json:
        turn = self._flights.turn_of(calls)
        if turn.modern if turn else self.revision == MODERN:
            return await self._flights.ask(question, calls)
        return await self._questions.ask(question, turn.send if turn else self._send)


_MODERN_ONLY: Final = ("server/discover", "subscriptions/listen")


def _tell(listener: Turn, method: str, params: Json) -> None:
    meta = {revisions.SUBSCRIPTION_ID: listener.request.id}
    listener.send(messages.notification(method, {**params, "_meta": meta}))
