"""A modern client's `subscriptions/listen` requests, each open until one side ends it."""

import contextlib
from typing import Final

import trio

from mcpsup.errors import Error, ServerError
from mcpsup.protocol import messages, revisions
from mcpsup.protocol.codec import Json, as_object
from mcpsup.protocol.revisions import KINDS, Kind
from mcpsup.sidecar.turn import Turn
from mcpsup.sidecar.view import View
from mcpsup.supervision.call import Call, Client

MAX_URIS: Final = 1000
_URIS: Final = "resourceSubscriptions"


class Listens:
    def __init__(self, view: View, client: Client) -> None:
        self._view = view
        self._client = client
        self._wanted: dict[Turn, list[str]] = {}
        self._agreed: dict[Turn, Json] = {}  # those that have been acknowledged

    async def serve(self, turn: Turn) -> Json:
        """Runs until cancelled."""
        asked = as_object(turn.request.params.get("notifications"))
        uris = asked.get(_URIS) or []
        if (
            not isinstance(uris, list)
            or len(uris) > MAX_URIS
            or not all(isinstance(one, str) for one in uris)
        ):
            raise ServerError(messages.INVALID_PARAMS, f"{_URIS} must list up to {MAX_URIS:,} URIs")
        self._wanted[turn] = uris
        try:
            agreed: Json = {kind.filter: True for kind in KINDS if asked.get(kind.filter)}
            if held := [uri for uri in uris if await self._subscribe(uri)]:
                agreed[_URIS] = held
            self._agreed[turn] = agreed
            _tell(turn, "notifications/subscriptions/acknowledged", {"notifications": agreed})
            await trio.sleep_forever()
        finally:
            del self._wanted[turn]
            self._agreed.pop(turn, None)
            for uri in set(uris).difference(*self._wanted.values()):
                self._view.gateway.unsubscribe(self._client, uri, self._view.server)

    def on_changed(self, kind: Kind) -> None:
        for turn, agreed in self._agreed.items():
            if kind.filter in agreed:
                _tell(turn, kind.changed, {})

    def on_updated(self, params: Json) -> None:
        for turn, agreed in self._agreed.items():
            if any(revisions.is_within(params["uri"], uri) for uri in agreed.get(_URIS, ())):
                _tell(turn, "notifications/resources/updated", params)

    def end_all(self) -> None:
        for turn in list(self._wanted):
            turn.succeed({"_meta": {revisions.SUBSCRIPTION_ID: turn.request.id}})

    async def _subscribe(self, uri: str) -> bool:
        call = Call(self._client, "resources/subscribe", {"uri": uri}, server=self._view.server)
        with contextlib.suppress(Error):
            await self._view.gateway.call(call)
            return True
        return False


def _tell(listener: Turn, method: str, params: Json) -> None:
    if listener.open:
        meta = {revisions.SUBSCRIPTION_ID: listener.request.id}
        listener.send(messages.notification(method, {**params, "_meta": meta}))
