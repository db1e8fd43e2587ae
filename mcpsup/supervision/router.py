"""Finding the server for a call, and holding calls whose name may be about to appear."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Final

import attrs
import trio

from mcpsup.catalog.cache import ResourceCache
from mcpsup.catalog.catalog import Catalog
from mcpsup.catalog.server_catalog import Entry
from mcpsup.config.model import ServerConfig
from mcpsup.errors import CallFailed, Error, NotFound
from mcpsup.observe.states import AVAILABLE, State
from mcpsup.protocol.revisions import RESOURCES, TOOLS, TRACE_CONTEXT, Kind
from mcpsup.rate_limit import RateLimit
from mcpsup.supervision.actor import Actor
from mcpsup.supervision.call import Call, Client
from mcpsup.supervision.list_refresher import Refresh
from mcpsup.supervision.replay import is_repeatable
from mcpsup.text import quoted, suggestion

MAX_HELD: Final = 4096
# Calls to known names refresh an expired list too, but no more often than this.
_FRESH_FOR_CALLS: Final = 5
_SMALL_CATALOG: Final = 300  # names, among which a suggestion is always worth its cost


@attrs.frozen
class _PendingRoute:
    """A reason to wait: a server on its first start, or a listing that is under way."""

    actor: Actor
    refresh: Refresh | None

    @property
    def is_open(self) -> bool:
        return self.actor.first_start if self.refresh is None else not self.refresh.done.is_set()


class Router:
    """Finds the actor for a call by its name or URI.

    A name that is not in the catalog may be about to appear, because a server is still starting or
    listing. Such a call is held here until the name appears, or nothing is left to wait for.
    """

    def __init__(
        self,
        catalog: Catalog,
        cache: ResourceCache,
        actors: Mapping[str, Actor],
        serving: Callable[[Actor, Client], Actor],
    ) -> None:
        self._catalog = catalog
        self._cache = cache
        self._actors = actors
        self._serving = serving
        self._held: dict[Call, list[_PendingRoute]] = {}
        # Each "Did you mean" searches the whole catalog, while every other client's calls wait.
        self._suggestions = RateLimit(burst=5, rate=2)

    def actor(self, server: str) -> Actor:
        if server not in self._actors:
            raise NotFound(f"Unknown server {quoted(server)}.{suggestion(server, self._actors)}")
        return self._actors[server]

    def route(self, call: Call) -> None:
        if call.ended or self._forward(call):
            return
        pending_routes = self._pending_routes(call)
        if not pending_routes:
            self._give_up(call)
        elif len(self._held) >= MAX_HELD:
            message = f"the call did not run: {MAX_HELD:,} calls already wait for servers to start."
            call.end(CallFailed("overloaded", pending_routes[0].actor.config.name, message))
        else:
            self._held[call] = pending_routes
            if len(pending_routes) == 1:
                pending_routes[0].actor.hurry()
            configs = [pending.actor.config for pending in pending_routes]
            timeout = max(min(config.timeout, config.max_timeout) for config in configs)
            call.hand_to(self, timeout=timeout, max_timeout=timeout)

    def retry_held(self) -> None:
        for call, pending_routes in list(self._held.items()):
            if self._forward(call):
                del self._held[call]
            elif not any(pending.is_open for pending in pending_routes):
                del self._held[call]
                self._give_up(call)

    def is_repeatable(self, call: Call) -> bool:
        if call.kind is None or call.server not in self._actors:
            return call.method.endswith("/list")
        entry = self._catalog.find(call.kind, call.own, call.server)
        config = self._actors[str(call.server)].config
        return entry is not None and is_repeatable(config, call.method, entry)

    def objection(self, call: Call, config: ServerConfig) -> str | None:
        if config.is_off:
            return "the server was switched off in the config while the call waited."
        if call.kind is not TOOLS or (actor := self._actors.get(str(call.server))) is None:
            return None
        is_filtered = actor.config.deny_tools or actor.config.allow_tools is not None
        if not (is_filtered or call.deliveries or call.approved_hints is not None):
            return None
        entry = self._catalog.find(TOOLS, call.own, call.server)
        if entry is None and is_filtered:
            return f"the tool {quoted(call.own)} is no longer allowed."
        if call.deliveries and not self.is_repeatable(call):
            return f"the tool {quoted(call.own)} is no longer safe to repeat."
        if call.approved_hints not in (None, entry and entry.item.get("annotations", {})):
            return f"the tool {quoted(call.own)} has changed since it was approved. Call it again."
        return None

    def last_progress(self, call: Call) -> float:
        return -math.inf

    def refuse_held(self, error: type[Error]) -> None:
        while self._held:
            self._held.popitem()[0].end(error())

    def release(self, call: Call, reason: str) -> CallFailed:
        pending_routes = self._held.pop(call)
        actor = next(
            (pending for pending in pending_routes if pending.is_open), pending_routes[0]
        ).actor
        message = f"the call did not run: {actor.why_not_ready()}"
        return CallFailed("unavailable", actor.config.name, message)

    def _forward(self, call: Call) -> bool:
        if call.server is not None and not self._reaches(call, call.server):
            return False
        if call.kind is None:
            self._actors[str(call.server)].post(call)
        elif entry := self._catalog.find(call.kind, call.target, call.server, call.client.servers):
            self._post(call, entry)
        elif call.server is not None and self._actors[call.server].config.is_daemon:
            self._post(call, Entry(call.server, call.target, call.target))  # it knows better
        else:
            return False
        return True

    def _reaches(self, call: Call, server: str) -> bool:
        return server in self._actors and call.client.sees(server)

    def _post(self, call: Call, entry: Entry) -> None:
        actor = self._actors[entry.server]
        if call.kind is not None:
            actor.use(call.kind, fresh_for=_FRESH_FOR_CALLS)
        call.server = entry.server
        call.retarget(entry.own)
        if call.method == "resources/read" and self._answer_from_cache(call, actor):
            return
        try:
            actor = self._serving(actor, call.client)
            if call.method == "resources/subscribe":
                # Before it is sent, or another client's leaving could end it under this one.
                actor.subscriptions.subscribe(call.client, entry.own, call.target)
                call.undo = partial(actor.subscriptions.on_subscribe_failed, call.client, entry.own)
        except CallFailed as refusal:
            call.end(refusal)
            return
        actor.post(call)

    def _answer_from_cache(self, call: Call, actor: Actor) -> bool:
        # Anything else in the request might change the answer.
        given = call.params.keys() | call.params.get("_meta", {}).keys()
        if actor.config.stateful or not given <= {"uri", "_meta", *TRACE_CONTEXT}:
            return False
        read = self._cache.begin(
            actor.config.name,
            call.params["uri"],
            None if call.client.anonymous else call.client.id,
            actor.config.resource_ttl,
            trio.current_time(),
        )
        if not call.fresh and (result := self._cache.get(read)):
            call.end(result)
        else:
            call.read = read
        return call.ended

    def _candidates(self, call: Call) -> list[Actor]:
        """The servers that could own the call's name."""
        if call.server is not None:
            return [self._actors[call.server]] if self._reaches(call, call.server) else []
        naming, by_uri = self._catalog.naming, call.kind is RESOURCES
        actors = [one for name, one in self._actors.items() if call.client.sees(name)]
        return [one for one in actors if by_uri or naming.could_expose(one.config, call.target)]

    def _pending_routes(self, call: Call) -> list[_PendingRoute]:
        pending_routes = []
        for actor in self._candidates(call):
            refresh = actor.use(call.kind) if call.kind else None
            if refresh is not None or actor.first_start:
                pending_routes.append(_PendingRoute(actor, refresh))
        return pending_routes

    def _give_up(self, call: Call) -> None:
        if call.server is not None:
            try:
                actor = self.actor(call.server)
            except NotFound as error:
                call.end(error)
                return
            if actor.known is None:
                call.end(actor.refusal())
                return
        kind = call.kind
        assert kind is not None
        if kind is RESOURCES and (entry := self._guess(call)) and call.client.sees(entry.server):
            self._post(call, entry)
        elif locked := [one for one in self._candidates(call) if _is_locked(one)]:
            call.end(locked[0].refusal())
        else:
            call.end(self._not_found(call, kind))

    def _guess(self, call: Call) -> Entry | None:
        """Servers need not list all that they can read."""
        if self._catalog.resources.is_linked(call.target):  # by a server that has gone, or by two
            return None
        offering = [
            actor.config.name
            for actor in self._candidates(call)
            if actor.server_info and actor.server_info.offers("resources")
        ]
        # The wrong server refuses a read, but may well accept a subscription, and then stay silent.
        is_too_early = call.method == "resources/subscribe" and any(
            actor.server_info is None and not actor.config.is_off for actor in self._actors.values()
        )
        if len(offering) == 1 and not is_too_early:
            return Entry(offering[0], call.target, call.target)
        return self._catalog.resources.guess(call.target)

    def _not_found(self, call: Call, kind: Kind) -> NotFound:
        is_helped = kind is not RESOURCES and (
            self._catalog.count(kind) <= _SMALL_CATALOG
            or self._suggestions.take(trio.current_time())
        )
        entries = self._catalog.entries(kind, call.server) if is_helped else []
        names = (
            entry.own if call.server else entry.exposed
            for entry in entries
            if call.client.sees(entry.server)
        )
        message = f"Unknown {kind.noun} {quoted(call.target)}.{suggestion(call.target, names)}"
        down = [one for one in self._candidates(call) if one.state not in AVAILABLE]
        if down and kind is not RESOURCES:
            message += f" It may belong to {quoted(down[0].config.name)}: {down[0].why_not_ready()}"
        return NotFound(message)


def _is_locked(actor: Actor) -> bool:
    return actor.state is State.NEEDS_AUTH and actor.known is None
