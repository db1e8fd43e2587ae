"""The commands that the dispatcher takes, and what it answers.

A new config or entry depends on the current config. So a command carries a function of that, which
the dispatcher calls once the earlier commands are done.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec import Struct

from mcpsup.config.model import Config, ServerConfig
from mcpsup.observe.events import ConfigReloaded
from mcpsup.protocol.codec import Json
from mcpsup.supervision.actor import Actor
from mcpsup.supervision.lifecycle import events


class AddServer(Struct, frozen=True):
    read: Callable[[Config], ServerConfig]


class RemoveServer(Struct, frozen=True):
    server: str
    drain: bool


class Control(Struct, frozen=True):
    """Start, stop or restart a server, which also puts its tools on the list or takes them off."""

    server: str
    command: events.Start | events.Stop | events.Restart


class Reload(Struct, frozen=True):
    read: Callable[[Config], tuple[Config, Path | None]]  # with the folder of another project


class ReplaceRoots(Struct, frozen=True):
    roots: list[Json]
    server: str | None  # None for all


class ReadLocks:
    """Take on the lock files as they are now, as a reload does too."""


ServerCommand = AddServer | RemoveServer | Control | Reload | ReplaceRoots
Command = ServerCommand | ReadLocks


class Done(Struct, frozen=True):
    """The table is changed, and these actors have been sent their part."""

    actors: list[Actor]
    # Only of a reload.
    unsettled: Sequence[Actor] = ()  # those that it starts or stops
    with_new_roots: Sequence[Actor] = ()
    report: ConfigReloaded | None = None
