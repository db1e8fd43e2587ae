"""Finding the server that a request's name or URI belongs to."""

from typing import Final

import trio
from msgspec import Struct

from mcpsup.catalog.server_catalog import Entry
from mcpsup.errors import Error, NotFound
from mcpsup.observe.states import AVAILABLE, State
from mcpsup.protocol.revisions import RESOURCES, TEMPLATES, Kind
from mcpsup.supervision.actor import Actor
from mcpsup.supervision.list_refresher import Refresh
from mcpsup.supervision.request import CallRequest
from mcpsup.supervision.send_rules import ServerPolicy
from mcpsup.supervision.table import ServerTable
from mcpsup.text import quoted, suggestion
from mcpsup.token_bucket import TokenBucket

_SMALL_CATALOG: Final = 300  # names, among which a suggestion is always worth its cost


class PendingRoute(Struct, frozen=True):
    """A reason to wait for a name: a server on its first start, or a listing that is under way."""

    actor: Actor
    refresh: Refresh | None

    @property
    def is_open(self) -> bool:
        return self.actor.is_first_start if self.refresh is None else not self.refresh.done.is_set()


class Resolver:
    """Looks requests up in the routing table."""

    def __init__(self, table: ServerTable, policy: ServerPolicy) -> None:
        self._table = table
        self._policy = policy
        # Each "Did you mean" searches the whole catalog, while every other client's calls wait.
        self._suggestions = TokenBucket(burst=5, rate=2)

    def find(self, request: CallRequest) -> Entry | None:
        server, kind, target = request.server, request.kind, request.target
        if server is not None and not self._reaches(request, server):
            return None
        if kind and (
            found := self._table.catalog.find(kind, target, server, request.client.servers)
        ):
            return found
        is_passed = kind is None or self._policy.passes_unknown_names
        return Entry(server, target, target) if server is not None and is_passed else None

    def pending_routes(self, request: CallRequest) -> list[PendingRoute]:
        """What may yet bring a name that was not found."""
        routes = []
        for actor in self.candidates(request):
            refresh = actor.lists.use(request.kind) if actor.lists and request.kind else None
            if refresh is not None or actor.is_first_start:
                routes.append(PendingRoute(actor, refresh))
        return routes

    def last_resort(self, request: CallRequest) -> Entry | Error:
        """For a name that is not coming: a guess at its server, or the error for the caller."""
        if request.server is not None:
            try:
                actor = self._table.actor(request.server)
            except NotFound as error:
                return error
            if actor.known is None:
                return actor.refusal()
        kind, candidates = request.kind, self.candidates(request)
        assert kind is not None
        guess = self._guess(request, candidates) if kind is RESOURCES else None
        if guess is not None and request.client.sees(guess.server):
            return guess
        for actor in candidates:
            if actor.state is State.NEEDS_AUTH and actor.known is None:
                return actor.refusal()
        return self._not_found(request, kind, candidates)

    def _reaches(self, request: CallRequest, server: str) -> bool:
        return server in self._table.actors and request.client.sees(server)

    def candidates(self, request: CallRequest) -> list[Actor]:
        """The servers that could own the request's name."""
        table = self._table
        if request.server is not None:
            names = [request.server]
        elif request.kind is RESOURCES:
            names = list(table.actors)
        else:
            names = table.catalog.possible_owners(request.target)
        return [table.actors[name] for name in names if self._reaches(request, name)]

    def _guess(self, request: CallRequest, candidates: list[Actor]) -> Entry | None:
        """Servers need not list all that they can read."""
        table, uri = self._table, request.target
        if table.catalog.resources.is_linked(uri):  # by a server that has gone, or by two
            return None
        offering = [one.name for one in candidates if table.offers(one.name, "resources")]
        is_read = request.method != "resources/subscribe"
        if len(offering) == 1 and (is_read or not self._may_belong_to_unstarted(offering[0])):
            return Entry(offering[0], uri, uri)
        return table.catalog.resources.guess(uri)

    def _may_belong_to_unstarted(self, server: str) -> bool:
        """The wrong server refuses a read, but may accept a subscription and then stay silent."""
        table = self._table
        unseen = [table.configs[name] for name, one in table.actors.items() if not one.server_info]
        lists = table.catalog.lists(server)
        has_schemes = bool(lists[RESOURCES] or lists[TEMPLATES])  # so `guess` can tell
        return any(has_schemes or not config.is_off for config in unseen)

    def _not_found(self, request: CallRequest, kind: Kind, candidates: list[Actor]) -> NotFound:
        catalog, target = self._table.catalog, request.target
        is_helped = kind is not RESOURCES and (
            catalog.count(kind) <= _SMALL_CATALOG or self._suggestions.take(trio.current_time())
        )
        names = (
            entry.own if request.server else entry.exposed
            for entry in (catalog.entries(kind, request.server) if is_helped else [])
            if request.client.sees(entry.server)
        )
        message = f"Unknown {kind.noun} {quoted(target)}.{suggestion(target, names)}"
        down = [one for one in candidates if one.state not in AVAILABLE]
        if down and kind is not RESOURCES:
            message += f" It may belong to {quoted(down[0].name)}: {down[0].why_not_ready()}"
        return NotFound(message)
