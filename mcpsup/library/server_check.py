"""Trying every server of a config once, side by side, and reporting on each."""

import os
from collections.abc import Callable, Mapping
from typing import Any, Literal

import attrs
from msgspec.structs import replace

from mcpsup import storage
from mcpsup.config.files import user_path
from mcpsup.config.load import ConfigSource, load_config
from mcpsup.config.model import Config, ServerConfig
from mcpsup.config.values import fold
from mcpsup.config.variables import as_data
from mcpsup.errors import ConfigError
from mcpsup.library.opening import open_supervisor
from mcpsup.library.supervisor import Supervisor
from mcpsup.library.values import Prompt, Resource, ResourceTemplate, Tool
from mcpsup.observe.events import Event, StateChanged, Warned
from mcpsup.observe.states import COMING_UP, State
from mcpsup.observe.status import ServerStatus
from mcpsup.supervision.table import ServerTable
from mcpsup.text import quoted


@attrs.frozen(kw_only=True)
class Report:
    """What one server offers or, in `status.last_failure`, why it does not start."""

    status: ServerStatus
    tools: list[Tool]
    prompts: list[Prompt]
    resources: list[Resource]
    resource_templates: list[ResourceTemplate]
    warnings: list[str]
    starting_tools: list[str] | None  # of a progressive server: what a model has before a search
    _has_error: bool = False  # other than a failed start; a warning says which

    @property
    def ok(self) -> bool:
        return self.verdict == "ok"

    @property
    def verdict(self) -> Literal["ok", "disabled", "untrusted", "failed"]:
        if self.status.state is State.UNTRUSTED:
            return "untrusted"
        if self.status.state is State.DISABLED:
            return "disabled"
        return "ok" if self.status.state is State.READY and not self._has_error else "failed"


def without_restarts(config: Config) -> Config:
    """For a single look at the servers, where the first failure is the answer."""
    servers = {
        name: attrs.evolve(
            one,
            restart=attrs.evolve(one.restart, policy="never"),
            before_stop="",
            standby=False,
            replicas=1,
            watch=(),
        )
        for name, one in config.servers.items()
    }
    return attrs.evolve(config, servers=servers)


async def check_server(
    config: ConfigSource,
    *,
    name: str | None = None,
    project_dir: str | os.PathLike[str] | None = None,
    expand: bool = False,
    home: str | os.PathLike[str] | None = None,
    client_info: Mapping[str, Any] | None = None,
) -> Report:
    """Start one server, report on it, and stop it. A bad entry or a failed start is a report too.

    `config` is an entry as in `mcpServers`, or a whole config of which `name` picks one. As for
    `add_server`, references in an entry stay as they are, unless `expand`. `home` and
    `client_info` are as for `open_supervisor`.
    """
    warnings: list[str] = []
    if isinstance(config, Mapping) and not any(fold(str(key)) == "mcpservers" for key in config):
        entry, warnings = (config, []) if expand else as_data(config, (name or "server",))
        config = {"mcpServers": {name or "server": entry}}
    with storage.using(own_home := storage.checked_home(home)):
        loaded = load_config(config, project_dir=project_dir)
    chosen = {key: one for key, one in loaded.servers.items() if name in (None, key)}
    if len(chosen) != 1:
        raise ConfigError(f"give the name of one of: {', '.join(map(quoted, loaded.servers))}")
    alone = attrs.evolve(loaded, servers=chosen, home=own_home or loaded.home)
    [report] = (await check(alone, project_dir=project_dir, client_info=client_info)).values()
    return attrs.evolve(report, warnings=[*warnings, *loaded.warnings, *report.warnings])


async def check(
    config: Config,
    on_done: Callable[[str, State], None] = lambda *_: None,
    project_dir: str | os.PathLike[str] | None = None,
    client_info: Mapping[str, Any] | None = None,
) -> dict[str, Report]:
    """`on_done` is told of each server as its start ends."""
    from mcpsup.routing import source_watch

    eager = {
        name: attrs.evolve(_probed_once(one), start="eager", idle_stop=None)
        for name, one in config.servers.items()
    }
    folder = user_path(project_dir or config.project_dir or "")
    warnings: dict[str | None, list[str]] = {
        name: await source_watch.problems(one, folder) for name, one in config.servers.items()
    }
    config = without_restarts(attrs.evolve(config, servers=eager, saved_catalog=False))
    pending = set(config.servers)

    def on_event(event: Event) -> None:
        if isinstance(event, Warned) and event.server in warnings:
            warnings[event.server].append(event.message)
        if not isinstance(event, StateChanged) or event.state in COMING_UP:
            return
        if event.server in pending:
            pending.remove(event.server)
            on_done(event.server, event.state)

    async with open_supervisor(
        config, project_dir=project_dir, client_info=client_info, wait=False, on_event=on_event
    ) as sup:
        await sup.wait_ready()
        return await _reports(sup, config, warnings)


def _probed_once(config: ServerConfig) -> ServerConfig:
    """Its health tool is called as the last step of its start."""
    if (probe := config.health.tool) is None:
        return config
    calls = (*config.after_start, replace(probe, key="health.tool"))
    return attrs.evolve(config, after_start=calls, health=attrs.evolve(config.health, tool=None))


async def _reports(
    sup: Supervisor, config: Config, warnings: dict[str | None, list[str]]
) -> dict[str, Report]:
    tools, prompts = await sup.list_tools(), await sup.list_prompts()
    resources, templates = await sup.list_resources(), await sup.list_resource_templates()
    return {
        name: Report(
            status=status,
            tools=[one for one in tools if one.server == name],
            prompts=[one for one in prompts if one.server == name],
            resources=[one for one in resources if one.server == name],
            resource_templates=[one for one in templates if one.server == name],
            # The list itself: warnings that are still on their way arrive before the close ends.
            warnings=warnings[name],
            starting_tools=list(sup.toolbox(servers=[name]))
            if config.servers[name].progressive
            else None,
            has_error=_has_error(sup._gateway.servers, name),
        )
        for name, status in sup.status().items()
    }


def _has_error(table: ServerTable, server: str) -> bool:
    """Whether its lock file is unusable, or it lost a name where `nameCollisions` forbids that."""
    lock = table.locks.by_server.get(server)
    return bool((lock and lock.problem) or table.catalog.collisions(server))
