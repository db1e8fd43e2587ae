"""A modern client's `subscriptions/listen` requests, each open until one side ends it."""

import contextlib
from functools import partial
from typing import Final

from mcpsup.errors import Error, ServerError
from mcpsup.protocol import messages, revisions
from mcpsup.protocol.codec import Json, as_list, as_object, as_scalar, kind_of
from mcpsup.protocol.revisions import KINDS, Kind
from mcpsup.sidecar import task_requests
from mcpsup.sidecar.client_task import ClientTask
from mcpsup.sidecar.client_view import View
from mcpsup.sidecar.inbound_request import InboundRequest
from mcpsup.sidecar.listen_passthrough import ListenPassthrough
from mcpsup.sidecar.task_store import MAX_TASKS
from mcpsup.supervision.caller import Client
from mcpsup.supervision.request import CallRequest

MAX_URIS: Final = 1000
_URIS: Final = "resourceSubscriptions"
_TASKS: Final = "taskIds"
_KNOWN: Final = {_URIS, _TASKS, *(kind.filter for kind in KINDS)}
_ACKNOWLEDGED: Final = "notifications/subscriptions/acknowledged"


class ListenRequests:
    """Keeps the open listens of one client, and sends each the notifications it asked for."""

    def __init__(self, view: View, client: Client) -> None:
        self._view = view
        self._client = client
        self._wanted: dict[InboundRequest, list[str]] = {}
        self._agreed: dict[InboundRequest, Json] = {}  # those that have been acknowledged

    async def serve(self, inbound: InboundRequest) -> Json:
        """Runs until cancelled, or until the server ends its part."""
        asked = as_object(inbound.request.params.get("notifications"))
        held_tasks = self._tasks_among(asked.get(_TASKS), inbound)
        uris = self._wanted[inbound] = _uris_in(asked)
        unknown = {name: value for name, value in asked.items() if name not in _KNOWN}
        extension = ListenPassthrough(inbound, partial(_tell, inbound))

        def on_task(task: ClientTask) -> None:
            _tell(inbound, "notifications/tasks", task.details())

        try:
            async with extension.open(self._client, unknown):
                agreed: Json = {kind.filter: True for kind in KINDS if asked.get(kind.filter)}
                if held := [uri for uri in uris if await self._subscribe(uri)]:
                    agreed[_URIS] = held
                if held_tasks:
                    agreed[_TASKS] = [task.id for task in held_tasks]
                self._agreed[inbound] = agreed
                _tell(inbound, _ACKNOWLEDGED, {"notifications": agreed | extension.agreed})
                for task in held_tasks:
                    task.listeners[on_task] = None
                    if not task.is_at_work:
                        on_task(task)
                await extension.relay()
                return {"_meta": {revisions.SUBSCRIPTION_ID: inbound.request.id}}
        finally:
            for task in held_tasks:
                task.listeners.pop(on_task, None)
            del self._wanted[inbound]
            self._agreed.pop(inbound, None)
            for uri in set(uris).difference(*self._wanted.values()):
                self._view.gateway.clients.unsubscribe(self._client, uri, self._view.server)

    def on_changed(self, kind: Kind) -> None:
        for inbound, agreed in self._agreed.items():
            if kind.filter in agreed:
                _tell(inbound, kind.changed, {})

    def on_updated(self, params: Json) -> None:
        for inbound, agreed in self._agreed.items():
            if any(revisions.is_within(params["uri"], uri) for uri in agreed.get(_URIS, ())):
                _tell(inbound, "notifications/resources/updated", params)

    def end_all(self) -> None:
        for inbound in list(self._wanted):
            inbound.succeed({"_meta": {revisions.SUBSCRIPTION_ID: inbound.request.id}})

    def _tasks_among(self, ids: object, inbound: InboundRequest) -> list[ClientTask]:
        """An id that is not the client's own is left out of what is agreed."""
        if not (given := as_list(ids, MAX_TASKS)) or not self._view.offers_tasks(inbound.revision):
            return []
        task_requests.check_allowed(inbound)
        found = []
        for id in given:
            with contextlib.suppress(ServerError):
                found.append(self._view.tasks.find(self._client, as_scalar(id)))
        return found

    async def _subscribe(self, uri: str) -> bool:
        request = CallRequest(
            self._client, "resources/subscribe", {"uri": uri}, server=self._view.server
        )
        with contextlib.suppress(Error):
            await self._view.gateway.calls.call(request)
            return True
        return False


def _uris_in(asked: Json) -> list[str]:
    uris = [as_scalar(one) for one in as_list(asked.get(_URIS), MAX_URIS + 1)]
    if (
        kind_of(asked.get(_URIS) or []) is not list
        or len(uris) > MAX_URIS
        or not all(isinstance(one, str) for one in uris)
    ):
        raise ServerError(messages.INVALID_PARAMS, f"{_URIS} must list up to {MAX_URIS:,} URIs")
    return uris


def _tell(listener: InboundRequest, method: str, params: Json) -> None:
    if listener.open:
        meta = as_object(params.get("_meta")) | {revisions.SUBSCRIPTION_ID: listener.request.id}
        listener.send(messages.notification(method, {**params, "_meta": meta}))
