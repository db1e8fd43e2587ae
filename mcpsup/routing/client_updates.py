"""Telling actors what has changed about a client, in order with that client's calls."""

import weakref
from collections.abc import Iterable

from mcpsup.supervision import messages
from mcpsup.supervision.actor import Actor
from mcpsup.supervision.caller import Client
from mcpsup.supervision.dispatcher import Dispatcher
from mcpsup.supervision.request import Request


class ClientUpdates:
    """Only the servers that hold something of a client's are told, and not all."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._table = dispatcher.table
        self._context = dispatcher.context
        # The servers at which each client has a subscription or a process of its own.
        self._holders = weakref.WeakKeyDictionary[Client, set[str]]()

    def note_call(self, request: Request, server: str) -> None:
        if request.method == "resources/subscribe" or self._table.configs[server].stateful:
            self._holders.setdefault(request.client, set()).add(server)

    def unsubscribe(self, client: Client, uri: str, server: str | None = None) -> None:
        self._check(server)
        for actor in self._actors(self._holders.get(client, ())):
            if server in (None, actor.name):
                actor.send(messages.Unsubscribe(client, uri))

    def set_log_level(self, client: Client, level: str, server: str | None = None) -> None:
        self._check(server)
        client.set_log_level(level, server)
        self._dispatcher.note_log_level(client)

    def roots_changed(self, client: Client) -> None:
        """Tell the servers that this client has to itself."""
        table = self._table
        is_sole = self._context.sole_client is client
        for actor in self._actors(table.actors if is_sole else self._holders.get(client, ())):
            if is_sole:
                self._context.cache.forget(actor.name)
            actor.send(messages.ClientRootsChanged(client))

    def forget(self, client: Client) -> None:
        """A client has gone: end its subscriptions and its own processes."""
        client.leave()
        if client.log_levels:
            self._dispatcher.note_log_level(client)
        for actor in self._actors(self._holders.pop(client, ())):
            actor.send(messages.ClientGone(client))

    def _check(self, server: str | None) -> None:
        self._table.check_open()
        if server is not None:
            self._table.actor(server)

    def _actors(self, servers: Iterable[str]) -> list[Actor]:
        return [actor for server in sorted(servers) if (actor := self._table.actors.get(server))]
