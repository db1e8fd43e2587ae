"""Which child serves a call: the one that all share, or one that a client has to itself."""

from collections.abc import Callable, Iterator
from typing import Final

import attrs

from mcpsup.config.model import ServerConfig
from mcpsup.supervision import call_failures
from mcpsup.supervision.caller import Client
from mcpsup.supervision.child import Child
from mcpsup.supervision.lifecycle import events, phases
from mcpsup.supervision.request import CallRequest

MAX_COPIES: Final = 64


class Children:
    """An actor's children. Iterating gives those that serve, with the shared one first.

    The shared child always exists. It gives the server its state and its catalog. A `stateful`
    server with several clients also has one child for each client that has called it.
    """

    def __init__(self, shared: Child, new: Callable[[ServerConfig, Client], Child]) -> None:
        self.shared = shared
        self._new = new
        self._own: dict[Client, Child] = {}
        self._leaving: dict[Child, None] = {}

    def __iter__(self) -> Iterator[Child]:
        return iter([self.shared, *self._own.values()])

    def __len__(self) -> int:
        """With those that are on their way out."""
        return 1 + len(self._own) + len(self._leaving)

    @property
    def are_retired(self) -> bool:
        return isinstance(self.shared.phase, phases.Retired) and len(self) == 1

    def of(self, client: Client) -> Child:
        """The one that this client's calls have gone to."""
        return self._own.get(client, self.shared)

    def choose(self, request: CallRequest) -> Child:
        """Starts a client's own child if it needs one. Raises CallFailed if it cannot have one."""
        shared, client = self.shared, request.client
        if not shared.config.stateful or shared.clients.sole is client or request.kind is None:
            return shared
        if client.anonymous:
            why = (
                "this server keeps state for each client, and a 2026-07-28 HTTP request has no "
                "identity. Use WebSocket, or a legacy session."
            )
            raise call_failures.did_not_run(shared.config.name, why)
        if not shared.takes_calls:
            return shared
        return self._own.get(client) or self._start_own(client)

    def reconfigure(self, config: ServerConfig) -> None:
        for client, child in list(self._own.items()):
            if config.stateful or config.is_off:
                child.reconfigure(_for_one_client(config))
            else:
                self.dismiss(client, events.Retire("all"))
        self.shared.reconfigure(config)

    def dismiss(self, client: Client, retire: events.Retire) -> None:
        """End a client's own child, if it has one."""
        if (child := self._own.pop(client, None)) is not None:
            self._leaving[child] = None
            child.step(retire)

    def retire(self, retire: events.Retire) -> None:
        for child in list(self._leaving) if retire.is_closing else ():
            child.step(retire)
        for client in list(self._own):
            self.dismiss(client, retire)
        self.shared.step(retire)

    def on_change(self, child: Child) -> None:
        if isinstance(child.phase, phases.Retired):
            self._leaving.pop(child, None)

    def _start_own(self, client: Client) -> Child:
        shared = self.shared
        if len(self._own) >= MAX_COPIES:
            why = f"{MAX_COPIES} clients have a process of it already."
            raise call_failures.did_not_run(shared.config.name, why, "overloaded")
        child = self._own[client] = self._new(_for_one_client(shared.config), client)
        child.step(events.Start())
        if shared.start_duration is None:  # or a saved catalog would never be brought up to date
            shared.step(events.Wake(list_only=True))
        return child


def _for_one_client(config: ServerConfig) -> ServerConfig:
    return attrs.evolve(config, start="eager", standby=False)
