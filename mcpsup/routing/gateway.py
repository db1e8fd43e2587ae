"""The one way in, for the sidecar and the library alike. It runs in the caller's task."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Final

import trio

from mcpsup.catalog.server_catalog import Entry
from mcpsup.client.handshake import ServerInfo
from mcpsup.config.model import Config, ServerConfig
from mcpsup.errors import CallFailed, Closed, FailureKind
from mcpsup.observe.audit import Audit
from mcpsup.observe.events import CallEnded, ConfigReloaded
from mcpsup.observe.states import AT_REST, AVAILABLE, COMING_UP, State
from mcpsup.observe.stats import CallStats
from mcpsup.observe.status import ServerStatus, combined
from mcpsup.observe.streams import Broadcast
from mcpsup.protocol.codec import Json
from mcpsup.protocol.messages import METHOD_NOT_FOUND
from mcpsup.protocol.revisions import MODERN, PROMPTS, RESOURCES, TOOLS, Kind
from mcpsup.routing import links
from mcpsup.supervision import reload
from mcpsup.supervision.actor import Actor
from mcpsup.supervision.call import Call, Client
from mcpsup.supervision.clients import as_roots
from mcpsup.supervision.dispatcher import Dispatcher
from mcpsup.supervision.list_refresher import Refresh
from mcpsup.supervision.reload import placed

# How long after a list is known to be stale a listing waits for the new one. A server that is
# blocked in a call must not hold up the list of all the others.
_FRESHNESS_WAIT: Final = 1
# Likewise for the caller whose own call has changed the list.
_ANNOUNCED_WAIT: Final = 5


class Gateway:
    """What the sidecar and the library use to make calls, read lists and give commands."""

    def __init__(
        self,
        config: Config,
        dispatcher: Dispatcher,
        broadcast: Broadcast,
        folder: Path,
        audit: Audit,
    ) -> None:
        self.config = config
        self.broadcast = broadcast
        self.watchers = dispatcher.watchers
        self.warn = dispatcher.warn
        self.submit = dispatcher.submit
        self.forget = dispatcher.forget
        self.catalog = dispatcher.catalog
        self.folder = folder
        self.audit = audit
        self._dispatcher = dispatcher
        self._added: dict[str, ServerConfig] = {}  # at run time, as they were given
        self._unsettled: list[Actor] = []
        self._opened = trio.current_time()
        self._startup_over = dispatcher.startup_over

    async def call(self, call: Call) -> Json:
        await trio.lowlevel.checkpoint_if_cancelled()
        await self.submit(call)
        return await self.outcome(call)

    async def outcome(self, call: Call) -> Json:
        """Wait for a call that has been submitted."""
        try:
            await call.wait()
            outcome = self.conclude(call)
        finally:
            self.record(call)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def conclude(self, call: Call) -> Json | Exception:
        """What the caller of a call that has ended gets."""
        outcome = call.outcome
        assert outcome is not None
        if isinstance(outcome, dict):
            if call.read is not None:
                self._dispatcher.cache.put(call.read, outcome)
            if not call.direct and "resultType" not in outcome:
                table, offers = self.catalog.resources, self.offers(str(call.server), "resources")
                entry = Entry(str(call.server), call.own, call.target)
                links.expose(call.method, entry, outcome, table, has_resources=offers)
        elif (
            call.method == "completion/complete" and getattr(outcome, "code", 0) == METHOD_NOT_FOUND
        ):
            return {"completion": {"values": []}}  # we offer completion for every server
        return outcome

    def record(self, call: Call) -> None:
        verdict, duration = call.verdict, trio.current_time() - call.created
        if call.undo is not None and verdict != "ok":
            call.undo()
        if not call.is_probe and (actor := self._dispatcher.actors.get(call.server or "")):
            actor.stats.count(verdict, duration)
        if verdict != "ok" or self.broadcast.has_debug_readers or self.config.audit_log:
            event = CallEnded(
                server=call.server,
                client=call.client.name,
                method=call.method,
                target=call.target,
                outcome=verdict,
                duration=duration,
                attempts=call.attempts,
            )
            self.broadcast.publish(event)
            self.audit.record(event, call.client.id, call.params, call.outcome)

    async def search(
        self, query: str, kinds: tuple[Kind, ...], server: str | None
    ) -> list[tuple[Kind, Entry]]:
        for kind in kinds:
            await self._freshen(kind, server)
        return [one for one in self.catalog.search(query, kinds) if server in (None, one[1].server)]

    def note_use(self) -> None:
        """Have expired lists of tools read again, without waiting for that."""
        for actor in self._dispatcher.actors.values():
            actor.use(TOOLS)

    async def expect_tool(self, name: str, timeout: float | None) -> None:
        """Wait, as a call would, for whatever may yet bring a tool of this name."""
        could = [
            one for one in self._select(None) if self.catalog.naming.could_expose(one.config, name)
        ]
        with trio.move_on_after(timeout or max((one.config.timeout for one in could), default=0)):
            for actor in could:
                if (refresh := actor.use(TOOLS)) is not None:
                    await refresh.done.wait()
            await self.until(lambda: self.tool(name) or not any(one.first_start for one in could))

    async def wake(self, server: str, timeout: float | None) -> None:
        """Start it as a call would, and wait for its listing. Raises if that takes too long."""
        [actor] = self._select(server)
        if actor.state is State.IDLE:
            actor.start(to_learn=True)
        actor.hurry()
        with trio.move_on_after(timeout or actor.config.timeout):
            await self.settled(server)
            return
        raise actor.refusal()

    async def catch_up(self, server: str) -> None:
        """Wait for the changes to its tools and prompts that a server has announced."""
        if (actor := self._dispatcher.actors.get(server)) is not None:
            await _await_refreshes(map(actor.announced, (TOOLS, PROMPTS)), _ANNOUNCED_WAIT)

    def clear_cache(self, uri: str | None = None, server: str | None = None) -> None:
        entry = self.catalog.find(RESOURCES, uri, server) if uri else None
        for actor in self._select(entry.server if entry else server):
            self._dispatcher.cache.forget(actor.config.name, entry.own if entry else uri)

    async def listing(self, kind: Kind, server: str | None = None) -> list[Entry]:
        await self._freshen(kind, server)
        return self.catalog.entries(kind, server)

    async def _freshen(self, kind: Kind, server: str | None) -> None:
        await self._await_news(server, lambda actor: not actor.first_start)
        await _await_refreshes([actor.use(kind) for actor in self._select(server)], _FRESHNESS_WAIT)
        self.check_open()

    async def started(self, server: str | None = None, *, deadline: float | None = None) -> None:
        """Wait for first starts, but not past the deadline or else `startupWait`."""
        actors = self._select(server)
        with trio.move_on_at(self._startup_over if deadline is None else deadline):
            await self.until(lambda: not any(actor.first_start for actor in actors))

    async def greeted(self, server: str | None = None) -> None:
        """Wait for handshakes only: a server may not list until the client has answered it."""
        await self._await_news(
            server, lambda one: one.server_info is not one.known or not one.first_start
        )

    async def _await_news(self, server: str | None, has_come: Callable[[Actor], bool]) -> None:
        """For a server that is slow to start, what it said last time will do."""
        actors = self._select(server)
        with trio.move_on_at(self._startup_over):
            with trio.move_on_at(self._opened + _FRESHNESS_WAIT):
                await self.until(lambda: all(map(has_come, actors)))
            await self.until(lambda: all(has_come(one) or one.known for one in actors))

    async def settled(self, server: str | None = None) -> None:
        """Wait until no server is starting or restarting."""
        actors = self._select(server)
        await self.until(lambda: not any(actor.state in COMING_UP for actor in actors))

    async def ready(self, server: str) -> None:
        """Wait for one server, and raise if it fails or is stopped instead."""
        [actor] = self._select(server)
        await self.settled(server)
        if actor.state not in AVAILABLE:
            kind: FailureKind = "needs_auth" if actor.state is State.NEEDS_AUTH else "unavailable"
            raise CallFailed(kind, server, actor.why_not_ready())

    async def until(self, condition: Callable[[], object]) -> None:
        await trio.lowlevel.checkpoint_if_cancelled()
        await self._dispatcher.until(lambda: self._dispatcher.closed or condition())
        self.check_open()

    async def refresh(self, server: str | None = None) -> None:
        idle = [actor for actor in self._select(server) if actor.state is State.IDLE]
        for actor in idle:
            actor.start(to_learn=True)
        await self.until(lambda: not any(actor.state in COMING_UP for actor in idle))
        if server is not None:
            await self.ready(server)
        self.clear_cache(server=server)
        refreshes = [(one, refresh) for one in self._select(server) for refresh in one.refresh()]
        for actor, refresh in refreshes:
            await refresh.done.wait()
            if refresh.error and server is not None:
                raise CallFailed("bad_reply", actor.config.name, refresh.error)

    def unsubscribe(self, client: Client, uri: str, server: str | None = None) -> None:
        self._select(server)
        for actor in self._dispatcher.serving(client):
            if server in (None, actor.config.name):
                actor.subscriptions.unsubscribe(client, uri)

    def set_log_level(self, client: Client, level: str, server: str | None = None) -> None:
        self._select(server)
        client.log_levels = {None: level} if server is None else client.log_levels | {server: level}
        self._dispatcher.clients.logging[client] = None
        for actor in self._dispatcher.serving(client):
            actor.subscriptions.update_log_level()

    async def set_roots(self, roots: list[Json], server: str | None = None) -> None:
        """Replace the config's roots, for all servers or for one, and wait until they have them."""
        for actor in self._change_roots(roots, server):
            await actor.until_roots_apply()
        await trio.lowlevel.checkpoint()

    def _change_roots(self, roots: list[Json], server: str | None = None) -> list[Actor]:
        copies = [copy for one in self._select(server) for copy in self._dispatcher.copies(one)]
        before = [copy.given_roots for copy in copies]
        self._dispatcher.clients.set_roots(roots, server)
        self.clear_cache(server=server)
        for copy, old in zip(copies, before, strict=True):
            if copy.given_roots != old:
                copy.roots_changed(is_ours=True)
        return copies

    def follows_clients_roots(self, server: str) -> bool:
        """Whether its process may work in the roots of the one client, for any other's call too."""
        [actor] = self._select(server)
        is_modern = actor.known is not None and actor.known.revision == MODERN
        may_ask = actor.habits.at_start is not False or actor.habits.on_change
        is_shared = not (is_modern or actor.config.stateful)
        return (
            actor.given_roots is None
            and is_shared
            and bool(may_ask or actor.habits.trial_wait is not None)
        )

    def roots_changed(self, client: Client) -> None:
        """Tell the servers that this client has to itself."""
        alone, shared = self._dispatcher.clients.sole is client, self._dispatcher.actors.values()
        for actor in self._dispatcher.serving(client):
            if alone or actor not in shared:
                self._dispatcher.cache.forget(actor.config.name)
                actor.roots_changed(is_ours=False)

    def tool(self, name: str, server: str | None = None) -> Json | None:
        entry = self._dispatcher.catalog.find(TOOLS, name, server)
        return entry.item if entry else None

    @property
    def is_starting(self) -> bool:
        in_time = trio.current_time() < self._startup_over
        return in_time and any(actor.first_start for actor in self._dispatcher.actors.values())

    @property
    def actor_count(self) -> int:
        return self._dispatcher.actor_count

    def why_not_ready(self, server: str) -> str:
        return self._select(server)[0].why_not_ready()

    def has(self, server: str) -> bool:
        return server in self._dispatcher.actors

    def config_of(self, server: str) -> ServerConfig:
        return self._dispatcher.router.actor(server).config

    def has_listed(self, server: str) -> bool:
        """Whether what the catalog has of it is from one of its processes, and not a saved one."""
        return self._dispatcher.router.actor(server).has_started

    def offers(self, server: str, capability: str) -> bool:
        return (server_info := self.server_info(server)) is not None and server_info.offers(
            capability
        )

    def instructions(self) -> dict[str, str]:
        """Those that are to be passed on, by server."""
        return {
            name: actor.server_info.instructions
            for name, actor in self._dispatcher.actors.items()
            if actor.config.expose_instructions
            and actor.server_info
            and actor.server_info.instructions.strip()
            and actor.state not in AT_REST
        }

    def status(self) -> dict[str, ServerStatus]:
        return {
            name: combined(*(copy.status() for copy in self._dispatcher.copies(actor)))
            for name, actor in self._dispatcher.actors.items()
        }

    def call_stats(self) -> dict[str, CallStats]:
        return {name: actor.stats for name, actor in self._dispatcher.actors.items()}

    def server_info(self, server: str) -> ServerInfo | None:
        actor = self._dispatcher.actors.get(server)
        return actor.server_info if actor else None

    def configs(self) -> list[ServerConfig]:
        return [actor.config for actor in self._dispatcher.actors.values()]

    def add(self, config: ServerConfig) -> None:
        self.check_open()
        self._dispatcher.add(placed(config, self.folder))
        if config is not self.config.servers.get(config.name):
            self._added[config.name] = config

    async def remove(self, server: str, *, now: bool = False) -> None:
        self._select(server)
        if self._added.pop(server, None):  # a host may add and remove one for each of its users
            self._dispatcher.delete_saved_catalog(server)
        leaving = self._dispatcher.remove(server, "none" if now else "running")
        await self.until(lambda: not any(map(self._dispatcher.is_running, leaving)))

    async def reload(
        self, config: Config, folder: Path | None = None, *, wait: bool = True
    ) -> ConfigReloaded:
        """With `wait`, until the servers that it starts and stops have done so."""
        self.check_open()
        old_roots = as_roots(self.config.roots or (), self.folder)
        has_moved = os.path.realpath(folder or self.folder) != os.path.realpath(self.folder)
        old, self.config = self.config, config
        if folder is not None and has_moved:
            self.folder = folder
        self._added = {name: one for name, one in self._added.items() if name not in config.servers}
        roots = as_roots(config.roots or (), self.folder)
        taking_on = self._change_roots(roots) if roots != old_roots else []
        self.audit.configure(config.audit_log)
        report, touched = reload.apply(
            self._dispatcher, old, config, self._added, self.folder, has_moved=has_moved
        )
        # With those of an earlier reload, since a file's watcher is quicker than whoever saved it.
        is_done = partial(reload.is_done, self._dispatcher)
        touched = self._unsettled = [
            *touched,
            *(one for one in self._unsettled if not is_done(one)),
        ]
        if wait:
            await self.until(lambda: all(map(is_done, touched)))
            for actor in taking_on:
                await actor.until_roots_apply()
        return report

    async def start(self, server: str) -> None:
        await self._bring_up(server, Actor.start)

    async def restart(self, server: str, *, now: bool = False) -> None:
        await self._bring_up(server, lambda actor: actor.restart(drain=not now))

    async def _bring_up(self, server: str, command: Callable[[Actor], None]) -> None:
        [actor] = self._select(server)
        copies = self._dispatcher.copies(actor)
        for copy in copies:
            command(copy)
        self._dispatcher.hide(server, hidden=actor.config.is_off)
        await self.until(lambda: not any(copy.state in COMING_UP for copy in copies))
        await self.ready(server)

    async def stop(self, server: str, *, now: bool = False) -> None:
        [actor] = self._select(server)
        self._dispatcher.hide(server, hidden=True)
        copies = self._dispatcher.copies(actor)
        for copy in copies:
            copy.stop(drain=not now)
        await self._dispatcher.until(lambda: all(one.state is not State.STOPPING for one in copies))
        await self._dispatcher.detached.search()

    def running_calls(self, server: str) -> tuple[str, ...]:
        """What a stop would wait for, by tool, prompt or URI."""
        copies = self._dispatcher.copies(self._select(server)[0])
        return tuple(call.target for copy in copies for call in copy.queue.running)

    def _select(self, server: str | None) -> list[Actor]:
        self.check_open()
        if server is None:
            return list(self._dispatcher.actors.values())
        return [self._dispatcher.router.actor(server)]

    def check_open(self) -> None:
        if self._dispatcher.closed:
            raise Closed


async def _await_refreshes(refreshes: Iterable[Refresh | None], limit: float) -> None:
    """Each is waited for until `limit` after it was asked for."""
    for refresh in filter(None, refreshes):
        with trio.move_on_at(refresh.asked + limit):
            await refresh.done.wait()
