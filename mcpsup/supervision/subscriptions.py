"""What clients have asked one server to keep sending them. It outlives the server's restarts."""

from collections import Counter
from collections.abc import Sequence
from typing import Final

import trio

from mcpsup.client.connection import Connection
from mcpsup.errors import CallFailed, ServerError
from mcpsup.protocol.codec import Json
from mcpsup.protocol.revisions import enclosing, severity
from mcpsup.supervision.call import Call, Client
from mcpsup.supervision.clients import ClientRegistry
from mcpsup.transports.base import Unanswered

MAX_URIS: Final = 10_000
_RESTORE_WAIT: Final = 5


class Subscriptions:
    """Which clients want which resource updates and log levels. Each new worker is told."""

    def __init__(self, server: str, clients: ClientRegistry) -> None:
        self._server = server
        self._clients = clients
        # For each of the server's URIs, who wants its updates, and by which URI they know it.
        self._subscribers: dict[str, dict[Client, str]] = {}
        self._by_client: dict[Client, dict[str, set[str]]] = {}  # the same, the other way round
        self._requests: Counter[tuple[str, Client]] = Counter()  # that have not failed
        self.connection: Connection | None = None

    @property
    def has_subscribers(self) -> bool:
        return bool(self._subscribers)

    def subscribe(self, client: Client, own: str, exposed: str) -> None:
        if own not in self._subscribers and len(self._subscribers) >= MAX_URIS:
            message = (
                f"the call did not run: {MAX_URIS:,} of its resources are subscribed to already."
            )
            raise CallFailed("overloaded", self._server, message)
        self._subscribers.setdefault(own, {})[client] = exposed
        self._by_client.setdefault(client, {}).setdefault(exposed, set()).add(own)
        self._requests[own, client] += 1

    def on_subscribe_failed(self, client: Client, own: str) -> None:
        """An earlier request for the same may have succeeded."""
        if self._requests[own, client] > 1:
            self._requests[own, client] -= 1
        elif exposed := self._subscribers.get(own, {}).get(client):
            self.unsubscribe(client, exposed)

    def unsubscribe(self, client: Client, exposed: str | None = None) -> None:
        """Drop one of a client's subscriptions, or all. The server hears after the last client."""
        held = self._by_client.get(client, {})
        for uri in list(held) if exposed is None else [exposed]:
            for own in held.pop(uri, ()):
                if self._subscribers.get(own, {}).get(client) == uri:
                    self._drop(client, own)
        if not held:
            self._by_client.pop(client, None)

    def _drop(self, client: Client, own: str) -> None:
        del self._subscribers[own][client], self._requests[own, client]
        if not self._subscribers[own]:
            del self._subscribers[own]
            if self.connection is not None:
                self.connection.subscriptions.unsubscribe(own)

    def update_log_level(self) -> None:
        """The server logs for whoever wants the most. Each client gets its own share of that."""
        levels = [level for _, level in self._clients.log_readers(self._server)]
        if levels and self.connection is not None:
            self.connection.subscriptions.set_level(min(levels, key=severity))

    async def restore(self, connection: Connection) -> None:
        async def subscribe(uri: str) -> None:
            try:
                await connection.request("resources/subscribe", {"uri": uri})
            except (ServerError, Unanswered) as error:
                connection.warn(f"could not subscribe to {uri} again: {error}")

        self.connection = connection
        self.update_log_level()
        with trio.move_on_after(_RESTORE_WAIT):
            async with trio.open_nursery() as nursery:
                for uri in self._subscribers:
                    nursery.start_soon(subscribe, uri)

    def on_updated(self, params: Json) -> None:
        uri = params.get("uri")
        if not isinstance(uri, str):
            return
        told: dict[Client, str] = {}
        for own in enclosing(uri):
            clients = self._subscribers.get(own, {})
            told |= {client: known + uri[len(own) :] for client, known in clients.items()}
        for client, known in told.items():
            client.notify(self._server, "notifications/resources/updated", {"uri": known}, ())

    def on_log(
        self, params: Json, caller: Client | None, calls: Sequence[Call], *, per_request: bool
    ) -> None:
        """Pass on a log message to the client whose calls may have caused it.

        Without one it is about the server itself, and for all clients that have set a level.
        """
        readers: dict[Client, str | None] = {}
        if caller is None:
            readers |= [] if per_request else self._clients.log_readers(self._server)
        else:
            stated = [call.log_level for call in calls if call.log_level]
            current = None if per_request else caller.log_level(self._server)
            is_unasked = not per_request or caller is self._clients.sole
            unasked = caller.unasked_log_level if is_unasked else None
            readers[caller] = current or min(stated, key=severity, default=unasked)
        for client, level in readers.items():
            if level is not None and severity(params["level"]) >= severity(level):
                client.notify(self._server, "notifications/message", params, calls)
