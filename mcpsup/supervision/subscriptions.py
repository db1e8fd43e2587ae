"""What clients have asked one server to keep sending them. It outlives the server's restarts."""

from collections import Counter
from typing import Final

import trio

from mcpsup.client.connection import Connection
from mcpsup.client.exchange import Exchange, ignore
from mcpsup.protocol.codec import Json
from mcpsup.protocol.revisions import enclosing, severity
from mcpsup.supervision import call_failures
from mcpsup.supervision.caller import Client
from mcpsup.supervision.client_registry import ClientRegistry
from mcpsup.supervision.forwarded_listens import ForwardedListen, ForwardedListens

MAX_URIS: Final = 10_000


class Subscriptions:
    """Which clients want which resource updates and log levels. Each new worker is told."""

    def __init__(self, server: str, clients: ClientRegistry) -> None:
        self._server = server
        self._clients = clients
        # For each of the server's URIs, who wants its updates, and by which URI they know it.
        self._subscribers: dict[str, dict[Client, str]] = {}
        self._by_client: dict[Client, dict[str, set[str]]] = {}  # the same, the other way round
        self._requests: Counter[tuple[str, Client]] = Counter()  # that have not failed
        self._forwarded_listens = ForwardedListens()
        # One for each replica or successor, with the URIs that it got back before its setup.
        self._connections: dict[Connection, set[str]] = {}
        self._listening: Connection | None = None  # the one that has the forwarded listens

    @property
    def has_subscribers(self) -> bool:
        return bool(self._subscribers or self._forwarded_listens)

    def subscribe(self, client: Client, own: str, exposed: str) -> None:
        if own not in self._subscribers and len(self._subscribers) >= MAX_URIS:
            why = f"{MAX_URIS:,} of its resources are subscribed to already."
            raise call_failures.did_not_run(self._server, why, "overloaded")
        if own not in self._subscribers and len(self._connections) > 1:
            self._subscribe_everywhere(own)  # the client's own request reaches only one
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
            for connection in self._open():
                connection.subscriptions.unsubscribe(own)

    def _subscribe_everywhere(self, own: str) -> None:
        for connection in self._open():
            connection.start(Exchange("resources/subscribe", {"uri": own}, ignore))

    def _open(self) -> list[Connection]:
        return [connection for connection in self._connections if not connection.is_closed]

    def listen(self, listen: ForwardedListen, *, is_open: bool) -> None:
        listens = self._forwarded_listens
        (listens.add if is_open else listens.remove)(listen, self._listening)

    def take_over(self, other: "Subscriptions") -> None:
        """Those of a pool that is about to end, whose clients this one now serves."""
        for own, clients in [(own, dict(held)) for own, held in other._subscribers.items()]:
            if own not in self._subscribers:
                self._subscribe_everywhere(own)
            self._subscribers.setdefault(own, {})  # so that the limit refuses none
            for client, exposed in clients.items():
                self.subscribe(client, own, exposed)
                other.unsubscribe(client, exposed)
        for listen in list(other._forwarded_listens):
            other.listen(listen, is_open=False)
            self.listen(listen, is_open=True)

    def update_log_level(self) -> None:
        """The server logs for whoever wants the most. Each client gets its own share of that."""
        levels = [level for _, level in self._clients.log_readers()]
        for connection in self._open() if levels else ():
            connection.subscriptions.set_level(min(levels, key=severity))

    def restore(self, connection: Connection, restored: trio.Event, *, is_final: bool) -> None:
        """Tell a new worker's server of them all, and set `restored` when it has answered."""
        done = self._connections.get(connection, set())
        unanswered = self._subscribers.keys() - done

        def on_done(exchange: Exchange) -> None:
            unanswered.discard(uri := exchange.params["uri"])
            if exchange.error is None:
                done.add(uri)
            elif is_final:
                connection.warn(f"could not subscribe to {uri} again: {exchange.error}")
            if not unanswered:
                restored.set()

        if connection.is_closed:
            return
        self._connections[connection] = set() if is_final else done
        self.update_log_level()
        self._keep_listening()
        for uri in [one for one in self._subscribers if one in unanswered]:
            connection.start(Exchange("resources/subscribe", {"uri": uri}, on_done))
        if not unanswered:
            restored.set()

    def detach(self, connection: Connection | None) -> None:
        if connection is not None:
            self._connections.pop(connection, None)
        self._keep_listening()

    def _keep_listening(self) -> None:
        if self._listening not in (open := self._open()):
            self._listening = next(iter(open), None)
            if self._listening is not None:
                self._forwarded_listens.restore(self._listening)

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
