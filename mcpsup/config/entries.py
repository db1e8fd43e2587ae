"""One entry of `mcpServers`, laid over `defaults`, as a `ServerConfig`."""

import os
from collections import ChainMap
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from mcpsup.config import keys, values
from mcpsup.config.files import Document, KeyPath, read_env_file, user_path
from mcpsup.config.keys import BadValue, Member
from mcpsup.config.model import HealthConfig, Problem, RestartConfig, ServerConfig
from mcpsup.config.variables import Unset, Variables
from mcpsup.errors import ConfigError

Settings = dict[str, Any]


class EntryReader:
    """Reads the entries of one document, and collects its warnings."""

    def __init__(self, document: Document, config_file: Path | None) -> None:
        self._document = document
        self._folder = config_file.parent if config_file else Path()
        self.warnings: dict[str, None] = {}  # a set with an order

    def warn(self, path: KeyPath, message: str) -> None:
        self.warnings[f"{self._document.where(path)}: {message}"] = None

    def describe(self, bad: BadValue) -> str:
        return f"{self._document.where(bad.path)}: {bad}"

    def server(self, path: KeyPath, entry: Any, defaults: Mapping[str, Any]) -> ServerConfig:
        """The entry at `path`. One that cannot be used carries its problem, and harms no other."""
        name = path[-1]
        try:
            layers = [
                list(keys.members(defaults, ("defaults",), keys.SERVER, self.warn)),
                list(keys.members(entry, path, keys.SERVER, self.warn)),
            ]
            if self._early(layers, "disabled"):
                return ServerConfig(name=name, disabled=True)
            return self._build(path, layers)
        except BadValue as bad:
            return ServerConfig(name=name, problem=Problem(self.describe(bad), bad.invalid))

    def read(self, members: Iterable[Member], variables: Variables) -> Settings:
        """The members' values, by field."""
        settings: Settings = {}
        for member in members:
            field, value = member.key.field, self._value(member, variables)
            if field not in settings or settings[field] == value:
                settings[field] = value
            elif field == "deny_tools":
                settings[field] += value
            elif field == "disabled":
                settings[field] = True
            else:
                raise BadValue(
                    member.path, "this is also set under another name. Keep one of them."
                )
        return settings

    def _value(self, member: Member, variables: Variables) -> Any:
        nested = {"restart": keys.RESTART, "health": keys.HEALTH}.get(member.key.field)
        if nested:
            table = member.value
            if nested is keys.RESTART and isinstance(table, str):
                table = {"policy": table}
            return self.read(keys.members(table, member.path, nested, self.warn), variables)
        try:
            return member.key.read(variables.expand(member.value))
        except Unset as error:
            raise BadValue(member.path, str(error), invalid=False) from None
        except ValueError as error:
            raise BadValue(member.path, str(error)) from None

    def _early(self, layers: list[list[Member]], field: str) -> Any:
        """One setting that is needed before the others can be read."""
        for layer in reversed(layers):
            if members := [member for member in layer if member.key.field == field]:
                return self.read(members, Variables(os.environ))[field]
        return None

    def _build(self, path: KeyPath, layers: list[list[Member]]) -> ServerConfig:
        from_file = self._env_file(self._early(layers, "env_file"), (*path, "envFile"))
        variables = Variables(ChainMap(os.environ, from_file))
        own = self.read(layers[1], variables)
        merged = ("env", "restart", "health")
        inherited = [m for m in layers[0] if m.key.field in merged or m.key.field not in own]
        shared = self.read(inherited, variables)
        settings = shared | own | {key: shared.get(key, {}) | own.get(key, {}) for key in merged}

        _require_local(path, settings)
        settings.pop("env_file", None)
        settings["env"] = from_file | settings["env"]
        settings["restart"] = RestartConfig(**settings["restart"])
        settings["health"] = HealthConfig(**settings["health"])
        if settings.get("timeout", 0) > (usual := ServerConfig(name="").max_timeout):
            self.warn(
                (*path, "timeout"),
                f"this is in seconds, and comes to over {usual / 3600:g} h. "
                f'For milliseconds, write "{settings["timeout"]:.0f}ms".',
            )
            settings.setdefault("max_timeout", settings["timeout"])
        return ServerConfig(name=path[-1], variables=variables.used, **settings)

    def _env_file(self, written: str | None, path: KeyPath) -> dict[str, str]:
        if not written:
            return {}
        try:
            return values.environment(read_env_file(self._folder / user_path(written)))
        except (ConfigError, ValueError) as error:
            raise BadValue(path, str(error), invalid=False) from None


def _require_local(path: KeyPath, settings: Settings) -> None:
    url, kind = settings.pop("url", ""), settings.pop("type", "") or "stdio"
    if url and (kind != "stdio" or not settings.get("command")):
        reason = 'remote servers are not supported. Only an entry with a "command" can be run.'
        raise BadValue(path, reason, invalid=False)
    if url:
        raise BadValue(path, 'it has both a "command" and a "url". Keep one of them.')
    if not settings.get("command", "").strip():
        raise BadValue(path, 'it needs a "command": the program to run.')
    if kind.lower() != "stdio":
        raise BadValue((*path, "type"), 'expected "stdio" for an entry with a "command"')
