"""Trying every server of a config once, side by side, and reporting on each."""

from collections.abc import Callable
from typing import Literal

import attrs

from mcpsup.config.model import Config
from mcpsup.embed.opening import open_supervisor
from mcpsup.embed.supervisor import Supervisor
from mcpsup.embed.values import Prompt, Resource, ResourceTemplate, Tool
from mcpsup.supervision.events import Event, StateChanged, Warned
from mcpsup.supervision.lifecycle import COMING_UP, State
from mcpsup.supervision.status import ServerStatus


@attrs.frozen(kw_only=True)
class Report:
    status: ServerStatus
    tools: list[Tool]
    prompts: list[Prompt]
    resources: list[Resource]
    resource_templates: list[ResourceTemplate]
    warnings: list[str]

    @property
    def verdict(self) -> Literal["ok", "disabled", "failed"]:
        if self.status.state is State.DISABLED:
            return "disabled"
        return "ok" if self.status.state is State.READY else "failed"


def without_restarts(config: Config) -> Config:
    """For a single look at the servers, where the first failure is the answer."""
    servers = {
        name: attrs.evolve(one, restart=attrs.evolve(one.restart, policy="never"), before_stop="")
        for name, one in config.servers.items()
    }
    return attrs.evolve(config, servers=servers)


async def check(config: Config, on_done: Callable[[str, State], None]) -> dict[str, Report]:
    """`on_done` is told of each server as its start ends."""
    warnings: dict[str | None, list[str]] = {name: [] for name in config.servers}
    pending = set(config.servers)

    def on_event(event: Event) -> None:
        if isinstance(event, Warned) and event.server in warnings:
            warnings[event.server].append(event.message)
        if not isinstance(event, StateChanged) or event.state in COMING_UP:
            return
        if event.server in pending:
            pending.remove(event.server)
            on_done(event.server, event.state)

    async with open_supervisor(without_restarts(config), wait=False, on_event=on_event) as sup:
        await sup.wait_ready()
        return await _reports(sup, warnings)


async def _reports(sup: Supervisor, warnings: dict[str | None, list[str]]) -> dict[str, Report]:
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
        )
        for name, status in sup.status().items()
    }
