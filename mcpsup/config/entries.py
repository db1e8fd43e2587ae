"""One entry of `mcpServers`, laid over `defaults`, as a `ServerConfig`."""

import contextlib
import functools
import os
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Final, Literal, NamedTuple

import attrs

from mcpsup.addresses import is_loopback, origin
from mcpsup.config import conflicts, keys, placeholders, secret_places, tool_overrides, values
from mcpsup.config.dialects.hosts import dig
from mcpsup.config.files import Document, KeyPath, read_env_file, read_whole_text, user_path
from mcpsup.config.keys import BadValue, Member
from mcpsup.config.model import (
    AuthConfig,
    Defaults,
    HealthConfig,
    Overrides,
    Problem,
    RestartConfig,
    Sandbox,
    Secret,
    ServerConfig,
)
from mcpsup.config.near_misses import FIELDS, is_list_of_servers
from mcpsup.config.values import fold
from mcpsup.config.variables import Unset, Variables
from mcpsup.errors import ConfigError
from mcpsup.protocol.codec import as_object

Settings = dict[str, Any]

_RULES: Final = {fold(one) for key in keys.SERVER if key.field in FIELDS for one in key.spellings}
_SANDBOX: Final = ("sandbox", "sandbox_enabled")
_PAIR: Final = frozenset({"command", "url"})
_SWITCHES: Final = (("disabled", True), ("enabled", False), ("stateful", True))


class _Layer(NamedTuple):
    """An entry or a `defaults` object, with the folder that its paths start from."""

    folder: Path
    members: list[Member]


class EntryReader:
    """Reads the entries of one document, and collects its warnings."""

    def __init__(self, document: Document, config_file: Path | None) -> None:
        self.document = document
        self._file = config_file and config_file.absolute()
        self.folder = config_file.parent if config_file else Path()
        self.warnings: dict[str, None] = {}  # a set with an order
        self.referenced: set[str] = set()  # variables
        self.env_files: dict[Path, None] = {}
        self.secrets: Mapping[str, Secret] = {}  # that its entries can use

    def warn(self, path: KeyPath, message: str) -> None:
        self.warnings[f"{self.document.where(path)}: {message}"] = None

    def variables(self, from_file: dict[str, str], folder: Path) -> Variables:
        read_file = functools.partial(self._read_file, folder)
        return Variables(ChainMap(os.environ, from_file), read_file, self.referenced)

    def _read_file(self, folder: Path, written: str) -> str:
        file = folder / user_path(written)
        self.env_files[file.absolute()] = None
        return read_whole_text(file).strip()

    def describe(self, bad: BadValue) -> str:
        return f"{self.document.where(bad.path)}: {bad}"

    def server(self, path: KeyPath, entry: Any, defaults: Sequence[Defaults]) -> ServerConfig:
        """The entry at `path`. One that cannot be used carries its problem, and harms no other."""
        layers: list[_Layer] = []
        try:
            for one in defaults:
                layers.append(self._layer(one.folder, one.path, one.values))
            layers.append(self._layer(self.folder, path, entry))
            if self._early(layers, "disabled"):
                return self._outline(path[-1], layers, disabled=True)
            doubts = [*(one.problem for one in defaults), self.rule_in_doubt(path, entry)]
            if problem := next(filter(None, doubts), None):
                return self._outline(path[-1], layers, problem=problem)
            return self._build(path, layers)
        except BadValue as bad:
            problem = Problem(self.describe(bad), bad.invalid, bad.confines)
            return self._outline(path[-1], layers, problem=problem)

    def rule_in_doubt(self, path: KeyPath, table: Mapping[Any, Any]) -> Problem | None:
        """If a rule in this entry, or these defaults, is misspelt or has been overwritten."""
        for name, meant in keys.stray_rules(table, keys.SERVER):
            meant = "disabled" if is_list_of_servers(name) else meant
            advice = (
                'Give "roots" at the top level.' if meant == "roots" else f'Did you mean "{meant}"?'
            )
            reason = f"unknown key, which looks meant to confine a server. {advice}"
            return Problem(f"{self.document.where((*path, name))}: {reason}", confines=True)
        for misplaced in _misplaced_rules(table):
            reason = f'this belongs beside "{misplaced[0]}", and has no effect inside it.'
            return Problem(f"{self.document.where((*path, *misplaced))}: {reason}", confines=True)
        for lost in self._overwritten_rules.get(path, ()):
            reason = "this rule is lost, since it or its object is written again. Keep one of them."
            return Problem(f"{self.document.where(lost)}: {reason}", confines=True)
        return None

    @functools.cached_property
    def _overwritten_rules(self) -> dict[KeyPath, list[KeyPath]]:
        """By the object that they were in. Of a key that JSON has twice, only the last counts."""
        document, found = self.document, dict[KeyPath, list[KeyPath]]()
        for path in document.lines if document.repeated else ():
            is_in_repeat = any(path[:length] in document.repeated for length in range(len(path)))
            is_lost = is_in_repeat and dig(document.data, path) is None
            if fold(path[-1]) in _RULES and (is_lost or path in document.repeated):
                found.setdefault(path[:-1], []).append(path)
        for path in document.repeated:
            if "tooloverrides" in (steps := [fold(step) for step in path[:-1]]):
                found.setdefault(path[: steps.index("tooloverrides")], []).append(path)
        return found

    def _layer(self, folder: Path, path: KeyPath, table: Any) -> _Layer:
        return _Layer(folder, list(keys.members(table, path, keys.SERVER, self.warn)))

    def _outline(self, name: str, layers: list[_Layer], **settings: Any) -> ServerConfig:
        """A server that will not run is still known by its prefix, and a manual one stays so.

        It has its filters too, for the process that a broken edit leaves running.
        """
        for field in ("prefix", "start", "allow_tools", "deny_tools", "tool_overrides"):
            with contextlib.suppress(BadValue):
                if (value := self._early(layers, field)) is not None:
                    settings[field] = value
        try:
            settings["sandbox"] = self._sandbox(layers)
        except BadValue as bad:  # then nobody can say whether a running process is within it
            problem = settings.get("problem", Problem(self.describe(bad), bad.invalid))
            settings["problem"] = attrs.evolve(problem, confines=True)
        if "problem" in settings and settings["problem"].confines:
            settings["allow_tools"] = ()  # so that what an earlier process listed is not shown
        outline = ServerConfig(name=name, file=self._file, **settings)
        return placeholders.with_secrets(outline, self.secrets.values())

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
                    member.path,
                    "this is also set under another name. Keep one of them.",
                    confines=field in FIELDS,
                )
        return settings

    def _sandbox(
        self, layers: list[_Layer], from_file: dict[str, str] | None = None, cwd: str | None = None
    ) -> Sandbox | Literal[False] | None:
        given = [[one for one in members if one.key.field in _SANDBOX] for _, members in layers]
        if not any(given):
            return None
        from mcpsup.config import sandbox

        each = [
            sandbox.read_layer(members, self.variables(from_file or {}, layer.folder))
            for members, layer in zip(given, layers, strict=True)
        ]
        return sandbox.settled(each, (self._early(layers, "cwd") or "") if cwd is None else cwd)

    def _value(self, member: Member, variables: Variables) -> Any:
        if member.key.field in keys.NESTED:
            (nested, short), table = keys.NESTED[member.key.field], member.value
            if short and isinstance(table, str | os.PathLike):
                table = {short: table}
            elif nested is keys.AUTH and isinstance(table, str):
                if table.lower() != "oauth":
                    raise BadValue(member.path, 'expected "oauth", or an object')
                table = {"flow": "authorization_code"}
            return self.read(keys.members(table, member.path, nested, self.warn), variables)
        if member.key.field == "watch":  # other tools have a key of this name, with other values
            try:
                return member.key.read(variables.expand(member.value))
            except (Unset, ConfigError, ValueError) as error:
                self.warn(member.path, f'ignored: {error}. It takes globs, as in ["src/**/*.py"].')
                return ()
        confines = member.key.field in FIELDS
        try:
            if member.key.field in secret_places.FIELDS:
                return secret_places.read(member, variables.expand_with(self.secrets, member.value))
            return member.key.read(variables.expand(member.value))
        except (Unset, ConfigError) as error:
            raise BadValue(member.path, str(error), invalid=False, confines=confines) from None
        except ValueError as error:
            raise BadValue(member.path, str(error), confines=confines) from None

    def _early(self, layers: list[_Layer], field: str) -> Any:
        """One setting that is needed before the others can be read."""
        given = (
            _located(self.read(found, self.variables({}, folder)), folder)[field]
            for folder, members in reversed(layers)
            if (found := [member for member in members if member.key.field == field])
        )
        if field == "tool_overrides":
            return functools.reduce(tool_overrides.merged, reversed([*given, {}]))
        return sum(given, ()) if field == "deny_tools" else next(given, None)

    def _build(self, path: KeyPath, layers: list[_Layer]) -> ServerConfig:
        from_file = self._env_file(self._early(layers, "env_file"), (*path, "envFile"))
        used: dict[str, str] = {}
        merged = ("env", "headers", "restart", "health")
        settings: Settings = {key: {} for key in merged}
        denied: tuple[str, ...] = ()
        overrides: Overrides = {}
        for folder, members in reversed(layers):
            left = [m for m in members if m.key.field in merged or m.key.field not in settings]
            left = [m for m in left if m.key.field not in _SANDBOX]
            variables = self.variables(from_file, folder)
            below = _located(self.read(left, variables), folder)
            used |= variables.used
            denied = below.pop("deny_tools", ()) + denied
            overrides = tool_overrides.merged(below.pop("tool_overrides", {}), overrides)
            settings |= below | {key: below.get(key, {}) | settings[key] for key in merged}
        settings["deny_tools"] = tuple(dict.fromkeys(denied))
        self._settle_pair(path, settings, layers)
        _settle_transport(path, settings)
        _settle_auth(path, settings)
        settings.pop("env_file", None)
        settings["sandbox"] = self._sandbox(layers, from_file, settings.get("cwd", ""))
        settings["env"] = from_file | settings["env"]
        settings["restart"] = RestartConfig(**settings["restart"])
        settings["health"] = HealthConfig(**settings["health"])
        if settings.get("timeout", 0) > (usual := ServerConfig(name="").max_timeout):
            written = [m.value for one in layers for m in one.members if m.key.field == "timeout"]
            if not str(written[-1])[-1:].isalpha():
                self.warn(
                    (*path, "timeout"),
                    f"this is in seconds, and comes to over {usual / 3600:g} h. "
                    f'For milliseconds, write "{settings["timeout"]:.0f}ms".',
                )
        _settle_overrides(path, settings, overrides)
        config = ServerConfig(name=path[-1], file=self._file, variables=used, **settings)
        if "max_timeout" not in settings and config.longest_timeout > usual:
            config = attrs.evolve(config, max_timeout=config.longest_timeout)
        conflicts.check(path, config)
        return placeholders.with_secrets(config, self.secrets.values())

    def _settle_pair(self, path: KeyPath, settings: Settings, layers: list[_Layer]) -> None:
        """Keep a command beside a URL only if it is meant to serve that URL.

        Otherwise a `type` says which of the two is used, and without one the entry is refused.
        """
        url, kind = settings.get("url"), settings.get("type")
        if not (url and settings.get("command", "").strip()) or kind == "stdio":
            return
        given = ({one.key.field for one in layer.members} & _PAIR for layer in reversed(layers))
        is_together, where = next(filter(None, given)) == _PAIR, origin(url)
        if is_together and where and is_loopback(where[1]):
            return
        reason = (
            'a "url" beside a "command" must be on localhost, 127.0.0.1 or [::1]'
            if is_together
            else 'a "command" serves a "url" only if both are in the entry, and not in "defaults"'
        )
        if not kind:
            raise BadValue(path, f"{reason}. To use only one of them, remove the other.")
        if is_together:
            self.warn((*path, "command"), f"this is not run: {reason}.")
        settings["command"] = ""

    def _env_file(self, written: str | None, path: KeyPath) -> dict[str, str]:
        if not written:
            return {}
        file = Path(written)
        self.env_files[file] = None
        try:
            found = values.environment(read_env_file(file, self.warnings.setdefault))
            placeholders.refuse_imitations(found, self.secrets.values())
            return found
        except (ConfigError, ValueError) as error:
            raise BadValue(path, str(error), invalid=False) from None


def _misplaced_rules(table: Mapping[Any, Any]) -> Iterator[KeyPath]:
    """The rules that sit in a nested table, as happens in TOML after that table's header."""
    for outer, (known, _) in keys.NESTED.items():
        for written in (key for key in table if fold(str(key)) == fold(outer)):
            strays = keys.stray_rules(as_object(table[written]), known)
            yield from ((written, name) for name, _ in strays)
    for outer in ("env", "headers"):
        for name, value in as_object(table.get(outer)).items():
            is_rule = name in ("denyTools", "allowTools") or (name, value) in _SWITCHES
            is_rule |= name == "sandbox" and isinstance(value, Mapping)
            yield from [(outer, name)] * is_rule


def _located(settings: Settings, folder: Path) -> Settings:
    """The settings, with the paths of their files made absolute."""
    fields = [field for field in ("env_file", "ca_file") if settings.get(field)]
    return settings | {one: str((folder / user_path(settings[one])).absolute()) for one in fields}


def _settle_transport(path: KeyPath, settings: Settings) -> None:
    url, command, kind = (
        settings.get("url"),
        settings.get("command", "").strip(),
        settings.get("type"),
    )
    if not url and not command:
        raise BadValue(path, 'it needs a "command" to run, or a "url".')
    if kind == "stdio" or not (kind or url):
        if not command:
            raise BadValue((*path, "type"), '"stdio" needs a "command"')
        settings.update(type="stdio", url="")
        return
    if not url:
        raise BadValue((*path, "type"), f'"{kind}" needs a "url"')
    by_scheme = "ws" if url.lower().startswith("ws") else ""
    if by_scheme and kind not in ("", None, "ws"):
        raise BadValue((*path, "type"), 'a ws:// or wss:// URL needs the type "ws"')
    settings.update(type=kind or by_scheme, command=settings.get("command") if command else "")


def _settle_overrides(path: KeyPath, settings: Settings, overrides: Overrides) -> None:
    try:
        settings.update(tool_overrides=overrides, tool_names=tool_overrides.new_names(overrides))
    except ValueError as error:
        raise BadValue((*path, "toolOverrides"), str(error), confines=True) from None


def _settle_auth(path: KeyPath, settings: Settings) -> None:
    scope, auth = settings.pop("scope", ""), settings.get("auth", None)
    if auth is None and not scope:
        return
    auth = {"scope": scope, **(auth or {})}
    if "flow" not in auth and auth.get("username"):
        auth["flow"] = "password"
    elif "flow" not in auth and auth.get("token_url") and not auth.get("authorization_url"):
        auth["flow"] = "client_credentials"
    config = settings["auth"] = AuthConfig(**auth)
    if config.flow == "client_credentials" and not config.client_id:
        raise BadValue((*path, "auth"), 'the client_credentials flow needs a "clientId"')
    if config.flow == "password" and not (config.username and config.password):
        raise BadValue((*path, "auth"), 'the password flow needs a "username" and a "password"')
