"""The entries in hosts' files that run `mcpsup serve` or `mcpsup connect` on one config."""

import contextlib
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import attrs

from mcpsup.config.dialects.hosts import HOSTS, dig
from mcpsup.config.dialects.translation import own_arguments
from mcpsup.config.discovery import user_file
from mcpsup.config.files import KeyPath, read_document, user_path
from mcpsup.errors import ConfigError
from mcpsup.importer.host_entries import command_line
from mcpsup.protocol.codec import Json, as_object


@attrs.frozen
class Client:
    """A host's entry that runs mcpsup, and the servers that it gets."""

    path: Path
    place: KeyPath
    name: str
    entry: Json
    only: tuple[str, ...]  # empty if it gets them all

    def is_in(self, path: Path, place: KeyPath) -> bool:
        return self.place == place and self.path.samefile(path)

    @property
    def discovers(self) -> bool:
        """Whether it runs without `-c`, and so also gets the servers of the current project."""
        arguments = arguments_of(self.entry, "serve", "connect") or []
        return not any(one.startswith(("-c", "--config")) for one in arguments)


def arguments_of(entry: Any, *commands: str) -> list[str] | None:
    """If a host's entry runs one of these commands of mcpsup's, what follows that."""
    return own_arguments({"args": command_line(entry)}, commands)


def clients_of(config: Path, files: Iterable[Path]) -> Iterator[Client]:
    for path in {os.path.realpath(one): one for one in files}.values():
        with contextlib.suppress(ConfigError):  # then its host cannot read it either
            data = read_document(path).data
            for place in _places(data):
                for name, entry in as_object(dig(data, place)).items():
                    if (only := _only(entry, config)) is not None:
                        yield Client(path, place, name, entry, only)


def _places(data: Any) -> list[KeyPath]:
    per_project = [("projects", one, "mcpServers") for one in as_object(dig(data, ("projects",)))]
    usual = (one for host in HOSTS.values() for one in (*host.places, host.place_in(data)))
    return [*dict.fromkeys(usual), *per_project]


def _only(entry: Any, config: Path) -> tuple[str, ...] | None:
    """The entry's `--only` names, or None if it does not serve this config."""
    if (arguments := arguments_of(entry, "serve", "connect")) is None:
        return None
    words = [
        part for one in arguments for part in (one.split("=", 1) if one[:2] == "--" else [one])
    ]
    pairs = list(itertools.pairwise(words))
    named = [user_path(value) for flag, value in pairs if flag in ("-c", "--config")]
    if os.path.realpath(named[-1] if named else user_file()) != os.path.realpath(config):
        return None
    return tuple(value for flag, value in pairs if flag == "--only")
