"""A modern client's `subscriptions/listen` requests, each open until one side ends it."""

import contextlib
from typing import Final

import trio

from mcpsup.errors import Error, ServerError
from mcpsup.protocol import messages, revisions
from mcpsup.protocol.codec import Json, as_list, as_object, as_scalar, kind_of
from mcpsup.protocol.revisions import KINDS, Kind
from mcpsup.sidecar.client_view import View
from mcpsup.sidecar.inbound_request import InboundRequest
from mcpsup.supervision.caller import Client
from mcpsup.supervision.request import CallRequest

MAX_URIS: Final = 1000
_URIS: Final = "resourceSubscriptions"


class ListenRequests:
    """Keeps the open listens of one client, and sends each the notifications it asked for."""

    def __init__(self, view: View, client: Client) -> None:
        self._view = view
        self._client = client
        self._wanted: dict[InboundRequest, list[str]] = {}
        self._agreed: dict[InboundRequest, Json] = {}  # those that have been acknowledged

    async def serve(self, inbound: InboundRequest) -> Json:
        """Runs until cancelled."""
        asked = as_object(inbound.request.params.get("notifications"))
        uris = [as_scalar(one) for one in as_list(asked.get(_URIS), MAX_URIS + 1)]
        if (
            kind_of(asked.get(_URIS) or []) is not list
            or len(uris) > MAX_URIS
            or not all(isinstance(one, str) for one in uris)
        ):
            raise ServerError(messages.INVALID_PARAMS, f"{_URIS} must list up to {MAX_URIS:,} URIs")
        self._wanted[inbound] = uris
        try:
            agreed: Json = {kind.filter: True for kind in KINDS if asked.get(kind.filter)}
            if held := [uri for uri in uris if await self._subscribe(uri)]:
                agreed[_URIS] = held
            self._agreed[inbound] = agreed
            _tell(inbound, "notifications/subscriptions/acknowledged", {"notifications": agreed})
            await trio.sleep_forever()
        finally:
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

    async def _subscribe(self, uri: str) -> bool:
        request = CallRequest(
            self._client, "resources/subscribe", {"uri": uri}, server=self._view.server
        )
        with contextlib.suppress(Error):
            await self._view.gateway.calls.call(request)
            return True
        return False


def _tell(listener: InboundRequest, method: str, params: Json) -> None:
    if listener.open:
        meta = {revisions.SUBSCRIPTION_ID: listener.request.id}
        listener.send(messages.notification(method, {**params, "_meta": meta}))
