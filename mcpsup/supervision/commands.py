"""The commands that the dispatcher takes, and what it answers.

A new config or entry depends on the current config. So a command carries a function of that, which
the dispatcher calls once the earlier commands are done.
"""

from collections.abc import Callable
from pathlib import Path

import attrs

from mcpsup.config.model import Config, ServerConfig
from mcpsup.observe.events import ConfigReloaded
from mcpsup.protocol.codec import Json
from mcpsup.supervision.actor import Actor
from mcpsup.supervision.lifecycle import events


@attrs.frozen
class AddServer:
    read: Callable[[Config], ServerConfig]


@attrs.frozen
class RemoveServer:
    server: str
    drain: bool


@attrs.frozen
class Control:
    """Start, stop or restart a server, which also puts its tools on the list or takes them off."""

    server: str
    command: events.Start | events.Stop | events.Restart


@attrs.frozen
class Reload:
    read: Callable[[Config], tuple[Config, Path | None]]  # with the folder of another project


@attrs.frozen
class ReplaceRoots:
    roots: list[Json]
    server: str | None  # None for all


Command = AddServer | RemoveServer | Control | Reload | ReplaceRoots


@attrs.frozen
class Done:
    """The table is changed, and these actors have been sent their part."""

    actors: list[Actor]
    # Only of a reload.
    unsettled: list[Actor] = attrs.Factory(list)  # those that it starts or stops
    with_new_roots: list[Actor] = attrs.Factory(list)
    report: ConfigReloaded | None = None
