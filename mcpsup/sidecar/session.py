"""One client's conversation, in either era, apart from how its bytes travel."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Final

import trio

from mcpsup.catalog import disclosure
from mcpsup.errors import Closed, ServerError
from mcpsup.observe.events import CatalogChanged
from mcpsup.protocol import messages, methods, revisions, translate
from mcpsup.protocol.capabilities import has_extension, identity_of
from mcpsup.protocol.codec import Json, as_object
from mcpsup.protocol.messages import Malformed, Message, Notification, Request, RequestId, Response
from mcpsup.protocol.revisions import APPS, KINDS, LEGACY, MODERN, Kind
from mcpsup.sidecar import progressive, task_requests
from mcpsup.sidecar.batch import Batch
from mcpsup.sidecar.client_view import View
from mcpsup.sidecar.inbound_request import InboundRequest, check_envelope, log_level
from mcpsup.sidecar.pending_calls import PendingCalls
from mcpsup.sidecar.subscription_requests import ListenRequests
from mcpsup.sidecar.to_client import ToClient
from mcpsup.supervision.caller import Client
from mcpsup.supervision.messages import ClientNotified
from mcpsup.text import printable, quoted, shorten

MAX_OPEN_REQUESTS: Final = 10_000

Send = Callable[[Json], None]
Finish = Callable[[Json | None], None]


class Session:
    """Acts as an MCP server to one client: answers its requests, or hands them on as calls."""

    def __init__(self, view: View, client: Client, send: Send, nursery: trio.Nursery) -> None:
        """`send` takes what belongs to no request."""
        self._view = view
        self._client = client
        self._send = send
        self._nursery = nursery
        self._requests: dict[RequestId, InboundRequest] = {}
        self._pending_calls = PendingCalls(view, client, send, nursery)
        self._listens = ListenRequests(view, client)
        self._to_client = ToClient(client, send, self._pending_calls, self._listens)
        self._questions = self._to_client.questions
        tracer = view.gateway.client_spans
        self._spans = None if tracer is None else tracer.open_session(client, view.server)
        self._has_listed = False
        self._is_refusing = False
        self._closed = False
        self._draining = trio.lowlevel.ParkingLot()
        self.revision: str | None = None
        client.ask, client.notify = self._to_client.ask, self._to_client.notify
        client.servers, client.endpoint = view.only, view.server
        view.gateway.servers.watchers[self.on_catalog_changed] = view.server

    @property
    def is_busy(self) -> bool:
        """It waits for an answer, or has a task at work that is not older than `maxTimeout`."""
        now, held = trio.current_time(), self._view.tasks.of(self._client)
        return self._has_requests or any(
            task.is_at_work and now < task.created + task.patience for task in held
        )

    @property
    def _has_requests(self) -> bool:
        return any(
            inbound.request.method != "subscriptions/listen" for inbound in self._requests.values()
        )

    def resume(self, revision: str, capabilities: Json) -> None:
        """Carry on from a legacy handshake that some other process answered."""
        self._introduce(revision, capabilities, None)
        self._client.revived = self._to_client.is_greeted = self._has_listed = True

    def receive(self, message: Message, finish: Finish, send: Send | None = None) -> None:
        """Take a message. `finish` is called once, with its answer or with None.

        `send` takes what belongs to it and comes before that answer.
        """
        match message:
            case Request():
                self._on_request(message, finish, send or self._send)
                return
            case Notification():
                self._on_notification(message)
            case Response():
                self._questions.on_response(message)
            case Malformed(is_response=True):
                self._questions.on_unusable(message.id, message.reason)
            case Malformed():
                error = ServerError(message.code, f"Invalid message: {message.reason}")
                finish(translate.error(message.id, error, self.revision))
                return
        finish(None)

    def receive_any(self, parsed: Message | list[Message], send: Callable[[Any], None]) -> None:
        """Take what came on one line or in one frame, where all answers go the same way.

        Only one revision has batches. A client of any other gets its answers one by one.
        """
        if not isinstance(parsed, list):
            self.receive(parsed, send, send)
            return
        batch = Batch(len(parsed)) if self.revision == "2025-03-26" else None

        def finish(answer: Json | None) -> None:
            if batch is None:
                send(answer)
                return
            batch.add(answer)
            if not batch.open:
                send(batch.answers)

        for message in parsed:
            self.receive(message, finish, send)

    def undeliverable(self, id: RequestId) -> None:
        """One of our questions has no way to the client."""
        self._questions.refuse(id, "the client has no stream open on which it can be asked")

    async def drained(self) -> None:
        """Wait until its tasks have ended, and every request that is to be answered has been."""
        await self._view.tasks.drained(self._client)
        while self._has_requests or (self._is_refusing and self._pending_calls):
            await self._draining.park()

    def refuse_unsent(self) -> None:
        """From now on, only the calls that a server already has are served."""
        self._is_refusing = True
        self._pending_calls.refuse_unsent()

    def end_listens(self) -> None:
        self._listens.end_all()

    def close(self) -> None:
        """The client has gone. A parked call stays, since it may be taken up by a new request."""
        self._closed = True
        self._view.gateway.servers.watchers.pop(self.on_catalog_changed, None)
        for inbound in list(self._requests.values()):
            inbound.cancel("the client has gone")
        self._questions.close()
        if self._spans is not None:
            self._spans.close()
        if not self._client.anonymous:
            self._pending_calls.cancel_all("the client has gone")
            self._view.tasks.forget(self._client)
            self._view.gateway.clients.forget(self._client)

    def _on_request(self, request: Request, finish: Finish, send: Send) -> None:
        def end(answer: Json | None) -> None:
            if is_open:
                self._requests.pop(request.id, None)
            finish(answer)
            if self._draining:
                self._draining.unpark_all()

        inbound, is_open = (
            InboundRequest(request, self.revision or LEGACY[0], self._view, send, end),
            False,
        )
        if self._spans is not None:
            inbound.span = self._spans.begin(inbound)
        try:
            if self._is_refusing and (self._closed or not self._is_served_in_drain(request)):
                raise Closed
            if self._closed:
                raise ServerError(messages.INVALID_REQUEST, "this session has ended")
            if request.id in self._requests:
                raise ServerError(messages.INVALID_REQUEST, "a request with this id is still open")
            if max(len(self._requests), len(self._pending_calls)) >= MAX_OPEN_REQUESTS:
                reason = f"{MAX_OPEN_REQUESTS:,} requests are open already; this one did not run"
                raise ServerError(translate.CALL_FAILED, reason)
            self._settle_revision(inbound)
            self._requests[request.id], is_open = inbound, True
            self._begin(inbound)
        except Exception as error:
            inbound.fail(error)

    def _is_served_in_drain(self, request: Request) -> bool:
        """What running calls need in order to end."""
        is_answer = str(request.params.get("requestState")) in self._view.parked
        return is_answer or request.method == "ping" or methods.lookup(request.method).is_for_tasks

    def _settle_revision(self, inbound: InboundRequest) -> None:
        """A request is legacy or modern by what it carries, so one client may use both."""
        request, stated = inbound.request, inbound.meta.get(revisions.PROTOCOL_VERSION)
        if request.method == "initialize" and stated != MODERN:
            inbound.revision = revisions.negotiate(request.params.get("protocolVersion"))
            offered = as_object(request.params.get("capabilities"))
            self._introduce(inbound.revision, offered, request.params.get("clientInfo"))
        elif (
            stated in (None, self.revision)
            and not inbound.modern
            and methods.lookup(request.method).era != "modern"
        ):
            self._questions.allowed.set()
            inbound.audience = "app" if has_extension(self._client.capabilities, APPS) else None
        else:
            inbound.revision = MODERN
            check_envelope(inbound.meta)
            inbound.audience = "app" if has_extension(inbound.capabilities, APPS) else None
            if self.revision is None:
                identity = inbound.meta.get(revisions.CLIENT_INFO)
                self._introduce(MODERN, inbound.capabilities, identity)

    def _introduce(self, revision: str, capabilities: Json, stated: object) -> None:
        client, identity, self.revision = self._client, as_object(stated), revision
        if isinstance(identity.get("name"), str):
            client.name = printable(shorten(identity["name"], 100))
        client.unasked_log_level = None if revision == MODERN else "debug"
        client.introduce(capabilities, identity_of(identity), revision)
        self._view.gateway.clients.introduced(client)

    def _begin(self, inbound: InboundRequest) -> None:
        method, params = inbound.request.method, inbound.request.params
        row = methods.lookup(method)
        if row.era == "legacy" and inbound.modern:
            raise ServerError(messages.METHOD_NOT_FOUND, f"MCP {MODERN} has no {method}")
        if row.routed_by is not None:
            self._route(inbound)
        elif row.lists is not None:
            if params.get("cursor"):
                raise ServerError(messages.INVALID_PARAMS, "Invalid cursor: lists have one page")
            self._answer_later(inbound, partial(self._list, row.lists))
        elif method == "initialize":
            self._answer_later(inbound, self._initialize)
        elif method == "server/discover":
            self._answer_later(inbound, self._discover)
        elif method == "subscriptions/listen":
            self._has_listed = True
            self._answer_later(inbound, self._listens.serve)
        elif row.is_for_tasks:
            self._answer_later(inbound, partial(task_requests.serve, self._client))
        elif self._view.server is not None and methods.is_unknown(method):
            self._pending_calls.begin(inbound)
        else:
            self._act(method, params)
            inbound.succeed({})

    def _route(self, inbound: InboundRequest) -> None:
        own = progressive.own_tool(inbound)
        if own == disclosure.SEARCH:
            self._answer_later(inbound, partial(progressive.search, self._client))
        elif own is None or progressive.unwrap(inbound):
            self._pending_calls.begin(inbound)

    def _act(self, method: str, params: Json) -> None:
        gateway, server = self._view.gateway, self._view.server
        if method == "resources/unsubscribe":
            gateway.clients.unsubscribe(self._client, str(params.get("uri")), server)
        elif method == "logging/setLevel":
            gateway.clients.set_log_level(self._client, log_level(params.get("level")), server)
        elif method != "ping":
            raise ServerError(messages.METHOD_NOT_FOUND, f"Method not found: {quoted(method)}")

    def _answer_later(
        self, inbound: InboundRequest, work: Callable[[InboundRequest], Awaitable[Json]]
    ) -> None:
        scope = trio.CancelScope()
        inbound.on_end = scope.cancel

        async def answer() -> None:
            with scope:
                try:
                    inbound.succeed(await work(inbound))
                except Exception as error:
                    inbound.fail(error)

        self._nursery.start_soon(answer)

    async def _list(self, kind: Kind, inbound: InboundRequest) -> Json:
        era, shows_apps = revisions.era_of(inbound.revision), inbound.audience == "app"
        result = await self._view.listing(kind, era, self._client, shows_apps=shows_apps)
        self._has_listed = True
        return result

    async def _initialize(self, inbound: InboundRequest) -> Json:
        description = await self._view.describe(inbound.revision)
        self._to_client.is_greeted = True
        return {
            "protocolVersion": inbound.revision,
            "serverInfo": self._view.identity(inbound.revision),
            **description,
        }

    async def _discover(self, inbound: InboundRequest) -> Json:
        description = await self._view.describe(MODERN)
        return {"supportedVersions": list(revisions.SUPPORTED), **description}

    def _on_notification(self, notification: Notification) -> None:
        if notification.method == "notifications/initialized":
            self._to_client.on_initialized()
        elif notification.method == "notifications/roots/list_changed":
            self._view.gateway.clients.roots_changed(self._client)
        elif notification.method == "notifications/cancelled":
            id = messages.as_id(notification.params.get("requestId"))
            reason = notification.params.get("reason")
            if id is not None and id in self._requests:
                stated = isinstance(reason, str) and shorten(reason, 1000)
                self._requests[id].cancel(stated or "the client cancelled it")
        elif methods.is_unknown(notification.method):
            self._pass_on(notification.method, notification.params)

    def _pass_on(self, method: str, params: Json) -> None:
        """What mcpsup does not know has a route only in front of one server."""
        server = self._view.server
        if server is None and method == "notifications/tasks/status":
            server = self._to_client.client_run_tasks.server_of(params)
        if server is not None:
            if self.revision is None and self._client.anonymous:
                self._introduce(MODERN, {}, None)
            self._view.gateway.clients.pass_on(server, ClientNotified(self._client, method, params))

    def on_catalog_changed(self, event: CatalogChanged) -> None:
        # What arrives during the start is no news to a client whose first listing will wait for it.
        is_news = self._has_listed or not self._view.gateway.servers.is_starting
        if is_news and self._view.shows(event.server):
            kind = next(kind for kind in KINDS if kind.capability == event.kind)
            self._listens.on_changed(kind)
            if self._to_client.is_greeted:
                self._send(messages.notification(kind.changed))
