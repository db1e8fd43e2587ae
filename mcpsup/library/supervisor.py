"""The `Supervisor` that a trio host holds."""

import contextlib
import math
import os
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Final, Literal, TypeVar

import trio

from mcpsup.catalog.apps import is_app_only
from mcpsup.catalog.server_catalog import Entry
from mcpsup.config.discovery import reread
from mcpsup.config.files import user_path
from mcpsup.config.load import ConfigSource, load_config
from mcpsup.config.model import Config
from mcpsup.errors import CallFailed, ConfigError, ServerError
from mcpsup.library import callbacks, raw_requests, tracing
from mcpsup.library.adding import ServerAdder
from mcpsup.library.callbacks import OnProgress, OnUrl
from mcpsup.library.host import Host
from mcpsup.library.toolbox.extras import RESOURCE_TOOLS, SERVER_TOOLS
from mcpsup.library.toolbox.lengths import Length
from mcpsup.library.toolbox.offers import prompt_arguments
from mcpsup.library.toolbox.toolbox import Approve, Options, Toolbox
from mcpsup.library.tracing import TraceStream
from mcpsup.library.values import (
    Completion,
    Prompt,
    PromptResult,
    Resource,
    ResourceResult,
    ResourceTemplate,
    Tool,
    ToolResult,
)
from mcpsup.observe.events import ConfigReloaded, Level
from mcpsup.observe.states import COMING_UP, RUNNING
from mcpsup.observe.status import ServerStatus
from mcpsup.observe.streams import EventStream
from mcpsup.protocol.codec import Json, check_writable
from mcpsup.protocol.revisions import LOG_LEVELS, PROMPTS, RESOURCES, TEMPLATES, TOOLS, Kind
from mcpsup.routing.gateway import Gateway
from mcpsup.supervision.caller import Client, Conversation
from mcpsup.supervision.lock.changes import LockChange
from mcpsup.supervision.own_roots import Root, as_roots
from mcpsup.supervision.reply import Reply
from mcpsup.supervision.request import CallRequest, check_timeout, meta_with_key

Listed = TypeVar("Listed", Tool, Prompt, Resource, ResourceTemplate)


_CLASSES: Final[dict[Kind, Any]] = {TOOLS: Tool, RESOURCES: Resource, TEMPLATES: ResourceTemplate}
_SEARCHED: Final = {None: tuple(_CLASSES), "tools": (TOOLS,), "resources": (RESOURCES, TEMPLATES)}


class Supervisor:
    """Many MCP servers as one. Get it from `open_supervisor` or `run_supervisor`.

    With `server=`, a listing or a call is for that server alone, by the server's own names.
    """

    def __init__(self, gateway: Gateway, client: Client, host: Host | None = None) -> None:
        self._gateway = gateway
        self._host = host or Host()
        self._adder = ServerAdder(gateway)
        self._client = client
        self._conversation = Conversation()
        self._has_toolbox = False

    async def close(self) -> None:
        """Stop the servers, and return when they are gone. Closing again does nothing."""
        self._host.closing.set()
        await self._host.closed.wait()

    async def list_tools(self, *, server: str | None = None) -> list[Tool]:
        return await self._list(Tool, TOOLS, server)

    async def list_prompts(self, *, server: str | None = None) -> list[Prompt]:
        return await self._list(Prompt, PROMPTS, server)

    async def list_resources(self, *, server: str | None = None) -> list[Resource]:
        return await self._list(Resource, RESOURCES, server)

    async def list_resource_templates(self, *, server: str | None = None) -> list[ResourceTemplate]:
        return await self._list(ResourceTemplate, TEMPLATES, server)

    async def search(
        self,
        query: str,
        *,
        kind: Literal["tools", "resources"] | None = None,
        limit: int | None = 10,
        server: str | None = None,
    ) -> list[Tool | Resource | ResourceTemplate]:
        """The tools and resources that fit the query, best first. Typos are forgiven."""
        if kind not in _SEARCHED:
            raise ValueError('kind must be "tools", "resources" or None')
        found = await self._gateway.lists.search(_text(query), _SEARCHED[kind], server)
        found = [one for one in found if not is_app_only(one[1].item)]
        return [_listed(_CLASSES[kind], kind, entry, server) for kind, entry in found[:limit]]

    def toolbox(
        self,
        *,
        servers: Iterable[str] | None = None,
        reserved: Iterable[str] = (),
        approve: Approve | None = None,
        max_chars: int = 50_000,
        length: Length | None = None,
        spill_dir: str | os.PathLike[str] | None = None,
        prompts_as_tools: bool = False,
        resources_as_tools: bool = False,
        servers_as_tools: bool = False,
        loaded: Iterable[str] = (),
    ) -> Toolbox:
        """The tools, as one agent's model sees them.

        Args:
            servers: Only these servers' tools.
            reserved: The names of the host's own tools, which are kept free.
            approve: Asked with the tool and the arguments before every call.
            max_chars: The most that one output may hold.
            length: Measures a text in the host's unit, such as tokens. `max_chars` is then in it.
            spill_dir: Where longer outputs and binary data are saved.
            prompts_as_tools: Add a tool for each prompt.
            resources_as_tools: Add tools that list and read resources.
            servers_as_tools: Add tools that show the servers, and start and stop `manual` ones.
            loaded: An earlier toolbox's `loaded`, to resume its conversation.
        """
        if isinstance(servers, str) or isinstance(reserved, str):
            raise TypeError("servers and reserved must be lists")
        if max_chars < 1:
            raise ValueError("max_chars must be above zero")
        if not (length is None or callable(length)):
            raise TypeError("length must be a function that takes a text and returns a number")
        chosen = (
            None
            if servers is None
            else [self._gateway.servers.config_of(one).name for one in servers]
        )
        options = Options(
            servers=None if chosen is None else frozenset(chosen),
            reserved=frozenset(reserved),
            max_chars=max_chars,
            length=length,
            spill_dir=None if spill_dir is None else user_path(spill_dir).absolute(),
            approve=approve,
            prompts_as_tools=prompts_as_tools,
            extras=RESOURCE_TOOLS * resources_as_tools + SERVER_TOOLS * servers_as_tools,
        )
        box, self._has_toolbox = Toolbox(self._gateway, self._client, options), True
        box.load(loaded)
        return box

    async def refresh(self, server: str | None = None) -> None:
        """Read the lists again, and return when the catalog has them."""
        await self._gateway.lists.refresh(server)

    async def call_tool(
        self,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        server: str | None = None,
        timeout: float | None = None,
        on_progress: OnProgress | None = None,
        meta: Mapping[str, Any] | None = None,
        idempotency_key: str | None = None,
    ) -> ToolResult:
        """Call a tool. `timeout` replaces the server's setting, and progress renews it likewise.

        Calls with the same `idempotency_key` run once, and all get that outcome.
        """
        meta = meta_with_key(meta, idempotency_key)
        params = {"name": _text(name), "arguments": _mapping(arguments)}
        request, reply = self._request("tools/call", params, server, timeout, meta), Reply()
        raw = await callbacks.call_with_progress(self._gateway, request, reply, on_progress)
        result = ToolResult._of(raw, reply)
        if self._has_toolbox and reply.route:  # `definitions` cannot wait for a new list
            await self._gateway.lists.catch_up(reply.route.server)
        return result

    async def read_resource(
        self,
        uri: str,
        *,
        server: str | None = None,
        timeout: float | None = None,
        on_progress: OnProgress | None = None,
        meta: Mapping[str, Any] | None = None,
        fresh: bool = False,
    ) -> ResourceResult:
        """Read a resource. With `fresh`, the answer does not come from the cache."""
        request = self._request("resources/read", {"uri": _text(uri)}, server, timeout, meta, fresh)
        return ResourceResult(await self._run(request, on_progress))

    async def clear_cache(self, uri: str | None = None, *, server: str | None = None) -> None:
        """Forget what has been read of one resource, or of all."""
        self._gateway.lists.clear_cache(uri, server)
        await trio.lowlevel.checkpoint()

    async def get_prompt(
        self,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        server: str | None = None,
        timeout: float | None = None,
        on_progress: OnProgress | None = None,
        meta: Mapping[str, Any] | None = None,
    ) -> PromptResult:
        """Arguments that are not text are sent as JSON, and those that are None are left out."""
        params = {"name": _text(name), "arguments": _as_texts(arguments)}
        request = self._request("prompts/get", params, server, timeout, meta)
        return PromptResult(await self._run(request, on_progress))

    async def complete(
        self,
        argument: str,
        value: str = "",
        *,
        prompt: str | None = None,
        uri_template: str | None = None,
        context: Mapping[str, Any] | None = None,
        server: str | None = None,
        timeout: float | None = None,
    ) -> Completion:
        """Values for one argument of a prompt or a template. `context` has the other arguments."""
        if (prompt is None) == (uri_template is None):
            raise TypeError("give either prompt or uri_template")
        ref = (
            {"type": "ref/prompt", "name": prompt}
            if prompt
            else {"type": "ref/resource", "uri": uri_template}
        )
        params: Json = {"ref": ref, "argument": {"name": argument, "value": value}}
        if context:
            params["context"] = {"arguments": _as_texts(context)}
        request = self._request("completion/complete", params, server, timeout, None)
        found = (await self._run(request, None))["completion"]
        return Completion(found["values"], found.get("total"), bool(found.get("hasMore")))

    async def request(
        self,
        method: str,
        params: Mapping[str, Any] | None = None,
        *,
        server: str,
        timeout: float | None = None,
        on_progress: OnProgress | None = None,
        meta: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        """Send one server a method of its own, and return the result. It is never replayed.

        Raises ValueError for a method of MCP's, which has a method of its own here.
        """
        raw_requests.check_method(_text(method))
        given = _mapping(params, "params")
        meta = _mapping(given.pop("_meta", None), "_meta") | _mapping(meta, "meta")
        request = self._request(method, given, _text(server), timeout, meta)
        return await self._run(request, on_progress)

    async def subscribe(
        self, uri: str, *, server: str | None = None, timeout: float | None = None
    ) -> None:
        """Get a `ResourceUpdated` event whenever the resource changes, across restarts."""
        params = {"uri": _text(uri)}
        await self._run(self._request("resources/subscribe", params, server, timeout, None), None)

    async def unsubscribe(self, uri: str, *, server: str | None = None) -> None:
        self._gateway.servers.check_open()
        self._gateway.clients.unsubscribe(self._client, uri, server)
        await trio.lowlevel.checkpoint()

    async def set_log_level(self, level: str, *, server: str | None = None) -> None:
        """Get servers' log messages of this level and above, as `LogMessage` events."""
        if level not in LOG_LEVELS:
            raise ValueError(f"level must be one of {', '.join(LOG_LEVELS)}")
        self._gateway.clients.set_log_level(self._client, level, server)
        await trio.lowlevel.checkpoint()

    async def set_roots(self, roots: Sequence[Root], *, server: str | None = None) -> None:
        """Replace the roots, given as paths, URIs or dicts. Returns when they are in force."""
        if isinstance(roots, str | os.PathLike | Mapping):
            raise TypeError("roots must be a list")
        await self._gateway.commands.set_roots(
            as_roots(roots, self._gateway.servers.folder), server
        )

    async def login(self, server: str, *, on_url: OnUrl | None = None) -> None:
        """Log in to a remote server, and wait until it is ready. Raises `LoginFailed`.

        `on_url` gets the address that the user must visit, in place of a browser being opened. If
        that visit is on another machine, it returns the address at which the browser ended up.
        """
        from mcpsup.library import logins  # most hosts never log in

        with self._host.applied():
            await logins.login(self._gateway.servers.config_of(server), on_url)
        await self._gateway.commands.start(server)

    async def logout(self, server: str) -> None:
        """Forget a server's tokens, also after its removal, and close their connection."""
        from mcpsup.library import logins  # most hosts never log in

        status = self.status().get(server)
        with self._host.applied():
            await logins.logout(self._gateway.servers.config_of(server) if status else server)
        if status and status.state in RUNNING and self._gateway.servers.config_of(server).url:
            with contextlib.suppress(CallFailed):
                await self.restart(server)

    async def ping(self, server: str | None = None, *, timeout: float | None = None) -> float:
        """Seconds until the server answers; without a name, until all running servers have."""
        began = trio.current_time()
        self._gateway.servers.check_open()
        running = [name for name, one in self.status().items() if one.state in RUNNING]
        names = running if server is None else [server]
        calls = [(self._request("ping", {}, name, timeout, None), Reply()) for name in names]
        try:
            for request, reply in calls:
                self._gateway.calls.submit(request, reply)
            for request, reply in calls:
                with contextlib.suppress(ServerError):  # an error proves life too
                    await self._gateway.calls.result(request, reply)
        finally:
            for _, reply in calls:
                reply.cancel()
        return trio.current_time() - began

    def status(self) -> dict[str, ServerStatus]:
        """A snapshot of each server, by name."""
        return self._gateway.servers.status()

    def events(self, level: Level = "info") -> EventStream:
        """What happens from now on. At "debug" there are also events for every call."""
        return self._gateway.broadcast.subscribe(level)

    def trace(
        self, *servers: str, preamble: bool = False, max_bytes: int | None = None
    ) -> TraceStream:
        """The messages to and from these servers, or all, from now on.

        With `preamble`, each server's handshake and lists come first. A message that is longer
        than `max_bytes` is cut.
        """
        if max_bytes is not None and max_bytes < 1:
            raise ValueError("max_bytes must be above zero")
        names, tracer = map(_text, servers), self._gateway.tracer
        return TraceStream(tracer.watch(names, with_preamble=preamble, max_bytes=max_bytes))

    @contextlib.asynccontextmanager
    async def record(
        self, path: str | os.PathLike[str], *servers: str, overwrite: bool = False
    ) -> AsyncIterator[None]:
        """Write a recording of these servers, or all, during the block.

        A file that exists is kept as `PATH.1`, or the next free number, unless `overwrite`.
        """
        file = user_path(path)
        buffer = self._gateway.tracer.watch(map(_text, servers), with_preamble=True)
        async with tracing.record(buffer, file, overwrite=overwrite):
            yield

    async def wait_ready(self, server: str | None = None, *, timeout: float | None = None) -> None:
        """Wait for one server, or until none is starting or restarting.

        Raises `CallFailed` if the time runs out, or if the one server fails or is stopped.
        """
        with trio.move_on_after(math.inf if timeout is None else timeout):
            await (
                self._gateway.waits.settled()
                if server is None
                else self._gateway.waits.ready(server)
            )
            return
        for name, status in self.status().items():
            if server in (None, name) and status.state in COMING_UP:
                raise CallFailed(
                    "unavailable", name, self._gateway.servers.actor(name).why_not_ready()
                )

    async def start(self, server: str) -> None:
        """Start a stopped or failed server, and wait until it is ready. Raises if it fails."""
        await self._gateway.commands.start(server)

    async def stop(self, server: str, *, now: bool = False) -> None:
        """Stop a server and take its tools off the list. Returns when its processes are gone.

        Its running calls finish first, within their deadlines, unless `now` is given.
        """
        await self._gateway.commands.stop(server, now=now)

    async def restart(self, server: str, *, now: bool = False) -> None:
        """Replace a server's process while new calls wait. Raises if the new one fails.

        Its running calls finish first, within their deadlines, unless `now` is given.
        """
        await self._gateway.commands.restart(server, now=now)

    async def add_server(
        self,
        name: str,
        entry: Mapping[str, Any],
        *,
        wait: bool = True,
        expand: bool = False,
        exist_ok: bool = False,
    ) -> None:
        """Supervise one more server, given as in `mcpServers`. Raises `ConfigError` if it is bad.

        The entry is data: `${VAR}` and `${file:PATH}` in it stay as they are, unless `expand`.
        As on opening, this waits up to `startupWait`, and a failed start shows in `status()`.
        If another task is adding the same entry, this waits with it. With `exist_ok`, it is no
        error either if that has finished.
        """
        await self._adder.add(_text(name), entry, wait=wait, expand=expand, exist_ok=exist_ok)

    async def remove_server(self, name: str, *, now: bool = False) -> None:
        """Stop a server, as `stop` does, and forget it."""
        await self._gateway.commands.remove(name, now=now)

    async def reload(
        self,
        config: ConfigSource | None = None,
        *,
        project_dir: str | os.PathLike[str] | None = None,
    ) -> ConfigReloaded:
        """Take on another config, or else the same files as they are now, and wait for that.

        With `project_dir`, servers move to that folder, and a discovered config is discovered
        there. Raises `ConfigError`, and changes nothing, if the whole is unusable.
        """
        folder = None if project_dir is None else user_path(project_dir).absolute()
        if folder is not None and not folder.is_dir():
            raise ConfigError(f"the project folder {folder} does not exist")

        def read(current: Config) -> tuple[Config, Path | None]:
            if config is None:
                loaded = reread(current, folder)
            else:
                loaded = load_config(config, project_dir=folder or self._gateway.servers.folder)
            return loaded, folder or loaded.project_dir

        return await self._gateway.commands.reload(read)

    async def review_lock(self, server: str | None = None) -> list[LockChange]:
        """How the servers' tools and instructions differ from the lock file.

        Raises `ConfigError` if that is unusable, or if the config has no place for one.
        """
        from mcpsup.routing import lock_review

        return await lock_review.fresh_changes(self._gateway, server)

    async def accept_lock(self, changes: Iterable[LockChange]) -> None:
        """Write these to the lock file as they were reviewed, and wait until they are in force."""
        from mcpsup.routing import lock_review

        with self._host.applied():
            await lock_review.accept(self._gateway, changes)

    async def _list(self, cls: type[Listed], kind: Kind, server: str | None) -> list[Listed]:
        entries = await self._gateway.lists.entries(kind, server)
        return [_listed(cls, kind, entry, server) for entry in entries]

    def _request(
        self,
        method: str,
        params: Json,
        server: str | None,
        timeout: float | None,
        meta: Mapping[str, Any] | None,
        fresh: bool = False,
    ) -> CallRequest:
        check_timeout(timeout)
        if meta:
            params["_meta"] = dict(meta)
        check_writable(params)
        return CallRequest(
            self._client,
            method,
            params,
            server,
            timeout,
            fresh=fresh,
            conversation=self._conversation,
        )

    async def _run(self, request: CallRequest, on_progress: OnProgress | None) -> Json:
        return await callbacks.call_with_progress(self._gateway, request, Reply(), on_progress)


def _listed(cls: type[Listed], kind: Kind, entry: Entry, server: str | None) -> Listed:
    return cls._from(entry, {**entry.item, kind.key: entry.own if server else entry.exposed})


def _text(name: object) -> str:
    if not isinstance(name, str):
        raise TypeError(f"a name must be a str, not {type(name).__name__}")
    return name


def _mapping(value: object, noun: str = "arguments") -> Json:
    if not isinstance(value, Mapping | None):
        raise TypeError(f"{noun} must be a dict, not {type(value).__name__}")
    return dict(value or {})


def _as_texts(arguments: object) -> dict[str, str]:
    check_writable(given := _mapping(arguments))
    return prompt_arguments(given)
