"""Finding the server that a request's name or URI belongs to."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Final

import trio
from msgspec import Struct

from mcpsup.catalog import apps, overrides
from mcpsup.catalog.server_catalog import Entry
from mcpsup.errors import Error, NotFound
from mcpsup.observe.states import AVAILABLE, State
from mcpsup.protocol.revisions import RESOURCES, TEMPLATES, TOOLS, Kind
from mcpsup.routing import bare_names, overridden_calls
from mcpsup.routing.owner_index import OwnerIndex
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
        self._index = OwnerIndex(table)

    def on_change(self, actor: Actor | None) -> None:
        self._index.on_change(actor)

    def find(self, request: CallRequest) -> Entry | None:
        server, kind, target = request.server, request.kind, request.target
        if server is not None:
            if not self._reaches(request, server):
                return None
            if kind is TOOLS and (config := self._table.configs[server]).tool_names:
                return overridden_calls.find(self._table.catalog, config, request)
        if kind and (
            found := self._table.catalog.find(kind, target, server, request.client.servers)
        ):
            return None if request.audience == "model" and apps.is_app_only(found.item) else found
        # A server that is awaited may yet turn out to have the same bare name.
        if _may_be_bare(request) and self._table.catalog.is_complete:
            bare = bare_names.find(self._table.catalog, target, request.client.servers)
            return bare if isinstance(bare, Entry) else None
        is_passed = kind is None or self._policy.passes_unknown_names
        return Entry(server, target, target) if server is not None and is_passed else None

    def pending_routes(self, request: CallRequest) -> list[PendingRoute]:
        """What may yet bring a name that was not found."""
        if request.server is None and request.kind is RESOURCES:
            refreshing = self._index.resource_refreshes()
            routes = [PendingRoute(actor, refresh) for actor, refresh in refreshing]
            routes += [PendingRoute(actor, None) for actor in self._index.starting]
            return [one for one in routes if one.is_open and self._is_seen(request, one.actor)]
        actors = self.candidates(request)
        if actors is None:
            table = self._table
            with_pages = (table.actors[one.config.name] for one in table.catalog.app_servers.all())
            anyone = [*self._owners(request), *with_pages, *self._index.starting]
            actors = list(self._seen(request, dict.fromkeys(anyone)))
        routes = []
        for actor in actors:
            lists = actor.lists_of(request.client) or actor.lists
            refresh = lists.use(request.kind) if lists and request.kind else None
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
        kind, catalog = request.kind, self._table.catalog
        assert kind is not None
        if kind is TOOLS and (refusal := self._withheld(request)):
            return refusal
        if request.server is not None and self._leaves_to_server(request, request.server):
            return Entry(request.server, request.target, request.target)
        if _may_be_bare(request) and (
            bare := bare_names.find(catalog, request.target, request.client.servers)
        ):
            return bare
        guess = self._guess(request) if kind is RESOURCES else None
        if guess is not None and request.client.sees(guess.server):
            return guess
        is_anyones = kind is RESOURCES and request.server is None
        owners = self._seen(request, self._index.locked) if is_anyones else self._owners(request)
        for actor in owners:
            if actor.state is State.NEEDS_AUTH and actor.known is None:
                return actor.refusal()
        return self._not_found(request, kind)

    def candidates(self, request: CallRequest) -> list[Actor] | None:
        """The servers that could own the request's name. None if any could."""
        if request.server is None and request.kind is RESOURCES:
            return None
        owners = self._owners(request)
        naming, configs = self._table.catalog.naming, self._table.configs
        is_prefixed = any(naming.stem(configs[actor.name]) for actor in owners)
        return None if _may_be_bare(request) and not is_prefixed else owners

    def _withheld(self, request: CallRequest) -> Error | None:
        owners = (actor.name for actor in self._owners(request))
        return self._table.lock_refusal(request.target, owners, is_bare=request.server is not None)

    def _leaves_to_server(self, request: CallRequest, server: str) -> bool:
        """A host in front of one server may use a name that is not listed, as it could directly."""
        config = self._table.configs[server]
        is_confined = config.deny_tools or config.allow_tools is not None or config.progressive
        is_locked = server in self._table.locks.by_server
        is_confined = is_confined or is_locked or overrides.confine(config)
        is_own = request.client.endpoint == server and self._reaches(request, server)
        return is_own and not (is_confined and request.kind is TOOLS)

    def _reaches(self, request: CallRequest, server: str) -> bool:
        return server in self._table.actors and request.client.sees(server)

    def _is_seen(self, request: CallRequest, actor: Actor) -> bool:
        return self._table.actors.get(actor.name) is actor and request.client.sees(actor.name)

    def _seen(self, request: CallRequest, actors: Iterable[Actor]) -> Iterator[Actor]:
        return (actor for actor in actors if self._is_seen(request, actor))

    def _owners(self, request: CallRequest) -> list[Actor]:
        """The server that the request names, or those whose prefix fits its name."""
        table, server = self._table, request.server
        names = table.catalog.possible_owners(request.target) if server is None else [server]
        return [table.actors[name] for name in names if self._reaches(request, name)]

    def _guess(self, request: CallRequest) -> Entry | None:
        """Servers need not list all that they can read."""
        table, uri = self._table, request.target
        if table.catalog.resources.is_linked(uri):  # by a server that has gone, or by two
            return None
        actors: Iterable[Actor] = self._index.with_resources
        if request.server is not None:
            actors = self._owners(request)
        elif request.client.servers is not None:
            actors = filter(None, map(table.actors.get, request.client.servers))
        seen = (one.name for one in self._seen(request, actors))
        offering = list(itertools.islice((s for s in seen if table.offers(s, "resources")), 2))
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

    def _not_found(self, request: CallRequest, kind: Kind) -> NotFound:
        catalog, target = self._table.catalog, request.target
        is_helped = kind is not RESOURCES and (
            catalog.count(kind) <= _SMALL_CATALOG or self._suggestions.take(trio.current_time())
        )
        entries = catalog.entries(kind, request.server) if is_helped else []
        names = (
            entry.item[kind.key] if request.server else entry.exposed
            for entry in self._table.as_listed(kind, entries, request.era, request.client)
            if request.client.sees(entry.server) and not apps.is_app_only(entry.item)
        )
        message = f"Unknown {kind.noun} {quoted(target)}.{suggestion(target, names)}"
        owners = [] if kind is RESOURCES else self._owners(request)
        if down := [one for one in owners if one.state not in AVAILABLE]:
            message += f" It may belong to {quoted(down[0].name)}: {down[0].why_not_ready()}"
        return NotFound(message)


def _may_be_bare(request: CallRequest) -> bool:
    return request.audience == "app" and request.kind is TOOLS and request.server is None
