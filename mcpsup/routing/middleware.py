"""What is done to a call between its routing and its actor, and to its outcome on the way back."""

from typing import ClassVar, Protocol

import trio
from msgspec.structs import replace

from mcpsup.catalog.resource_cache import ResourceCache
from mcpsup.catalog.server_catalog import Entry
from mcpsup.errors import ServerError
from mcpsup.protocol.codec import Json
from mcpsup.protocol.messages import METHOD_NOT_FOUND
from mcpsup.protocol.methods import METHODS
from mcpsup.protocol.revisions import TRACE_CONTEXT
from mcpsup.routing import resource_links
from mcpsup.supervision.reply import Outcome, Reply, Route
from mcpsup.supervision.request import CallRequest
from mcpsup.supervision.table import ServerTable


class Middleware(Protocol):
    """One step. By default it leaves things as they are."""

    methods: ClassVar[tuple[str, ...]]  # that it is for

    def before(self, request: CallRequest, route: Route) -> Route | Json:
        """A result ends the call here."""
        return route

    def after(self, request: CallRequest, route: Route, reply: Reply, outcome: Outcome) -> Outcome:
        return outcome


Steps = dict[str, list[Middleware]]  # by method


def by_method(table: ServerTable, cache: ResourceCache) -> tuple[Steps, Steps]:
    """The steps that a request passes, and those that its outcome passes, the other way round."""
    steps = [OptionalCompletion(), ResourceLinks(table), CachedReads(table, cache)]
    inward = [step for step in steps if type(step).before is not Middleware.before]
    return _grouped(inward), _grouped(steps[::-1])


def _grouped(steps: list[Middleware]) -> Steps:
    return {method: [step for step in steps if method in step.methods] for method in METHODS}


class OptionalCompletion(Middleware):
    """mcpsup offers completion for every server, so one that has none suggests nothing."""

    methods = ("completion/complete",)

    def after(self, request: CallRequest, route: Route, reply: Reply, outcome: Outcome) -> Outcome:
        if isinstance(outcome, ServerError) and outcome.code == METHOD_NOT_FOUND:
            return {"completion": {"values": []}}
        return outcome


class ResourceLinks(Middleware):
    """Makes the URIs in a result lead back to the server that wrote them."""

    methods = ("tools/call", "prompts/get", "resources/read")

    def __init__(self, table: ServerTable) -> None:
        self._table = table

    def after(self, request: CallRequest, route: Route, reply: Reply, outcome: Outcome) -> Outcome:
        if request.server is not None or not isinstance(outcome, dict) or "resultType" in outcome:
            return outcome
        if links := resource_links.find(request.method, outcome):
            resource_links.expose(
                request.method,
                Entry(route.server, route.name, request.target),
                links,
                self._table.catalog.resources,
                has_resources=self._table.offers(route.server, "resources"),
            )
        return outcome


class CachedReads(Middleware):
    """Answers a `resources/read` from the cache, and keeps the results that servers give."""

    methods = ("resources/read",)

    def __init__(self, table: ServerTable, cache: ResourceCache) -> None:
        self._table = table
        self._cache = cache

    def before(self, request: CallRequest, route: Route) -> Route | Json:
        # Anything else in the request might change the answer.
        given = route.params.keys() | route.params.get("_meta", {}).keys()
        config, client = self._table.configs[route.server], request.client
        if config.stateful or not given <= {"uri", "_meta", *TRACE_CONTEXT}:
            return route
        owner = None if client.anonymous else client.id
        now = trio.current_time()
        read = self._cache.begin(route.server, route.name, owner, config.resource_ttl, now)
        return (not request.fresh and self._cache.get(read)) or replace(route, read=read)

    def after(self, request: CallRequest, route: Route, reply: Reply, outcome: Outcome) -> Outcome:
        if (
            route.read
            and isinstance(outcome, dict)
            and not (reply.asked or "resultType" in outcome)
        ):
            self._cache.put(route.read, outcome)
        return outcome
