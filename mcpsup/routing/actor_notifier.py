"""Telling actors what has changed about a client, in order with that client's calls."""

import weakref
from collections.abc import Callable

from mcpsup.supervision import messages
from mcpsup.supervision.actor import Actor
from mcpsup.supervision.caller import Client
from mcpsup.supervision.dispatcher import Dispatcher
from mcpsup.supervision.request import CallRequest


class ActorNotifier:
    """Tells actors when a client comes, unsubscribes, changes its roots or log level, or leaves."""

    def __init__(
        self, dispatcher: Dispatcher, in_order: Callable[[Callable[[], None]], None]
    ) -> None:
        self._dispatcher = dispatcher
        self._table = dispatcher.table
        self._context = dispatcher.context
        self._in_order = in_order
        # The actors at which each client has a subscription, or a process or session of its own.
        self._holders = weakref.WeakKeyDictionary[Client, weakref.WeakSet[Actor]]()

    def introduced(self, client: Client) -> None:
        """A host has said who it is. Its own servers may have been opened before it did."""
        if client is self._context.sole_client:
            for actor in self._table.actors.values():
                actor.send(messages.Meet(client.era))
        elif client.endpoint is not None and not client.anonymous:
            self._context.endpoint_clients.setdefault(client.endpoint, {})[client] = None

    def pass_on(self, server: str, message: messages.ClientNotified | messages.Listen) -> None:
        def send() -> None:
            if actor := self._table.actors.get(server):
                self._note_holder(message.client, actor)
                actor.send(message)

        self._in_order(send)

    def note_call(self, request: CallRequest, actor: Actor) -> None:
        config = self._table.configs[actor.name]
        if request.method == "resources/subscribe" or config.stateful or config.url:
            self._note_holder(request.client, actor)

    def unsubscribe(self, client: Client, uri: str, server: str | None = None) -> None:
        def send() -> None:
            for actor in self._holders_of(client):
                if server in (None, actor.name):
                    actor.send(messages.Unsubscribe(client, uri))

        self._check(server)
        self._in_order(send)

    def set_log_level(self, client: Client, level: str, server: str | None = None) -> None:
        self._check(server)
        client.set_log_level(level, server)
        self._dispatcher.note_log_level(client)

    def roots_changed(self, client: Client) -> None:
        """Tell the servers that this client has to itself."""

        def send() -> None:
            is_sole = self._context.sole_client is client
            for actor in self._table.actors.values() if is_sole else self._holders_of(client):
                if is_sole:
                    self._context.cache.forget(actor.name)
                actor.send(messages.ClientRootsChanged(client))

        self._in_order(send)

    def forget(self, client: Client) -> None:
        """A client has gone: end its subscriptions and its own processes."""

        def send() -> None:
            for actor in self._holders_of(client):
                actor.send(messages.ClientGone(client))

        client.leave()
        self._context.endpoint_clients.get(client.endpoint or "", {}).pop(client, None)
        if client.log_levels:
            self._dispatcher.note_log_level(client)
        self._in_order(send)

    def _note_holder(self, client: Client, actor: Actor) -> None:
        self._holders.setdefault(client, weakref.WeakSet()).add(actor)

    def _check(self, server: str | None) -> None:
        self._table.check_open()
        if server is not None:
            self._table.actor(server)

    def _holders_of(self, client: Client) -> list[Actor]:
        """In a steady order, so that a simulated run can be repeated."""
        return sorted(self._holders.get(client, ()), key=lambda actor: actor.name)
