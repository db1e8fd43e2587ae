"""Finding hosts' files, and merging their servers into a native config."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Final

import attrs

from mcpsup.config import keys
from mcpsup.config.dialects.claude_projects import local_scope, project_of
from mcpsup.config.dialects.hosts import HOSTS, Host, dig, locations, recognise
from mcpsup.config.dialects.translation import Written, translate, workspace_of
from mcpsup.config.entries import EntryReader
from mcpsup.config.files import (
    Document,
    KeyPath,
    read_document,
    read_text,
    user_path,
    without_comments,
)
from mcpsup.config.keys import BadValue
from mcpsup.config.load import load_config
from mcpsup.config.model import ServerConfig
from mcpsup.config.values import fold
from mcpsup.config.variables import literal, names_in, secrets_in, with_files_from
from mcpsup.errors import ConfigError
from mcpsup.importer import host_habits, projects
from mcpsup.importer.file_edit import edited
from mcpsup.importer.installed_entries import Client, arguments_of
from mcpsup.protocol.codec import Json, as_object
from mcpsup.text import count
from mcpsup.transports.local import environment

_LAUNCH: Final = (
    "command",
    "args",
    "env",
    "envfile",
    "inheritenv",
    "cwd",
    "url",
    "headers",
    "auth",
    "scope",
    "proxy",
    "cafile",
    "promptsastools",
)
_UNKNOWN: Final = Host("native", "An unknown host", "", "native", ())


@attrs.define
class Source:
    """One table of servers in a host's file, and what an import makes of each, by its name."""

    path: Path
    host: Host
    place: KeyPath
    written: Json = attrs.Factory(dict)  # all its entries, as the file has them
    entries: dict[str, Json] = attrs.Factory(dict)  # those that can be carried over, as ours
    names: dict[str, str] = attrs.Factory(dict)  # what each is called in the native config
    # Those that are enabled, and will work under mcpsup as they did in the host.
    movable: dict[str, ServerConfig] = attrs.Factory(dict)
    unknown_keys: dict[str, list[str]] = attrs.Factory(dict)  # of each, which may be rules
    own_entry: dict[str, str] = attrs.Factory(dict)  # why the native entry will not do for one
    notes: list[str] = attrs.Factory(list)

    def variables(self, names: Iterable[str]) -> list[str]:
        """The variables that these servers need from the host."""
        return [
            variable
            for name in names
            for variable in (*names_in(self.entries[name]), *environment.named(self.movable[name]))
        ]


def find(*, in_project: bool, host: str | None = None) -> Iterator[Path]:
    """The user's own files, or else those in the current folder."""
    for one in HOSTS.values():
        for file in one.files:
            if host in (None, one.name) and file.startswith(".") == in_project:
                yield from filter(_has_content, locations(file)[:1])


def _has_content(path: Path) -> bool:
    """Whether a file is there and holds more than comments. Editors leave empty ones."""
    try:
        return os.path.isfile(path) and bool(without_comments(read_text(path)).strip())  # noqa: PTH113
    except ConfigError:
        return True  # to be reported when it is read


def read_sources(path: Path, dialect: str | None, output: Path, *, is_named: bool) -> list[Source]:
    """A file's servers. If it `is_named`, Claude Code's file also gives the current project's."""
    document = read_document(path := Path(os.path.normpath(path.absolute())))
    host = (recognise(document) if dialect is None else HOSTS.get(dialect)) or _UNKNOWN
    sources = [_read(document, Source(path, host, host.place_in(document.data)), output)]
    if host.name != "claude-code" or not sources[0].place:
        return sources
    local = local_scope(document.data, here := project_of(document.data, Path.cwd()))
    if is_named and dig(document.data, local):
        sources.append(_read(document, Source(path, host, local), output, here))
    sources[0].notes += _about_projects(document, [one.place for one in sources])
    return sources


def _read(document: Document, source: Source, output: Path, project: Path | None = None) -> Source:
    path, host, reader = source.path, source.host, EntryReader(document, source.path)
    try:
        # Without a project, servers run in the current folder, whichever that is at the time.
        found = translate(document, host, project or Path(), reader.warn, source.place)
    except BadValue as bad:
        raise ConfigError(reader.describe(bad)) from None
    source.written = as_object(dig(document.data, source.place))
    for name, written in found.items():
        forms = (source.written.get(name), written.entry)  # one may be a whole command line
        if any(arguments_of(one, "serve", "connect", "wrap") is not None for one in forms):
            continue
        if _needs_workspace(source, as_object(dig(document.data, written.path))):
            source.notes.append(
                f"{name} needs the path of the host's workspace, so it stays there."
            )
        elif secret := next(secrets_in(written.entry), None):
            # In another file the name would mean another secret, or none.
            source.notes.append(f"{name} uses ${{secret:{secret}}}, so it stays there.")
        else:
            _take(source, name, written, reader)
    if host_habits.is_plugins(path, host) or (host.name == "claude-code" and not source.place):
        reason = "in a plugin, rules know it by the plugin's name as well"
        source.own_entry |= dict.fromkeys(source.entries, reason)
    project = project or projects.folder_of(path, host)
    if project and not host_habits.is_plugins(path, host):
        source.notes += projects.carry_over(source.entries, project, host, output)
    for name, entry in source.entries.items():
        if _is_off(entry):  # it stays in the host's file, where the host's own switch works
            source.movable.pop(name, None)
    source.notes += reader.warnings
    return source


def _needs_workspace(source: Source, entry: Json) -> bool:
    """Whether a user-wide entry needs ${workspace…}. Some hosts would make that "/"."""
    if source.host.syntax != "editor" or workspace_of(source.path) is not None:
        return False
    rest = [value for key, value in entry.items() if (key, value) != ("cwd", "${workspaceFolder}")]
    return "${workspace" in str(rest)


def _take(source: Source, name: str, written: Written, reader: EntryReader) -> None:
    entry = written.entry
    if isinstance(entry, Mapping):
        limits = host_habits.limits_outside_entries(source.host)
        entry = {**entry, **{key: one for key, one in limits.items() if key not in entry}}
    # As if enabled, since it may be one day.
    enabled = isinstance(entry, Mapping) and {**entry, "disabled": False, "enabled": True}
    server = reader.server(written.path, enabled or entry, ())
    if server.problem is not None and server.problem.invalid:
        source.notes.append(f"{server.problem.message} It is not carried over.")
        return
    unknown = source.unknown_keys[name] = []
    members = keys.members(entry, written.path, keys.SERVER, lambda at, _: unknown.append(at[-1]))
    native = {one.path[-1]: with_files_from(one.value, source.path.parent) for one in members}
    for key, value in native.items():
        if key == "auth" and isinstance(value, Mapping):
            list(keys.members(value, (), keys.AUTH, lambda at, _: unknown.append(at[-1])))
        if key in ("args", "env"):
            native[key] = _as_written(value)
        if fold(key) in ("envfile", "cafile") and projects.is_relative(str(value)):
            native[key] = f"{literal(str(source.path.parent))}{os.sep}{value}"
    source.entries[name] = native
    if server.problem is not None:
        source.notes.append(server.problem.message)
    elif obstacle := _obstacle(server):
        source.notes.append(f"{name} will not start under mcpsup: {obstacle}.")
    elif "headersHelper" not in as_object(dig(reader.document.data, written.path)):
        source.movable[name] = server


def _obstacle(server: ServerConfig) -> str | None:
    if _is_command_line(server):
        return 'give only its program as "command", and the rest as a list in "args"'
    if not server.sandbox:
        return None
    from mcpsup.transports.sandbox import refusals

    return refusals.reason_ahead(server)


def _is_command_line(server: ServerConfig) -> bool:
    return " " in server.command and not os.path.lexists(
        Path(user_path(server.cwd), user_path(server.command))
    )


def _is_off(entry: Json) -> bool:
    spelled = {(fold(key), str(value).lower()) for key, value in entry.items()}
    on = {("disabled", "false"), ("disabled", "0"), ("enabled", "true"), ("enabled", "1")}
    return any(key in ("disabled", "enabled") for key, _ in spelled - on)


def _as_written(value: Any) -> Any:
    """The value with its floats as text, as they were written: 3.10 may be a version."""
    if isinstance(value, Mapping):
        return {key: _as_written(one) for key, one in value.items()}
    if isinstance(value, list):
        return list(map(_as_written, value))
    return str(value) if isinstance(value, float) else value


def _about_projects(document: Document, imported: list[KeyPath]) -> Iterator[str]:
    for folder in as_object(dig(document.data, ("projects",))):
        entries = as_object(
            dig(document.data, place := ("projects", folder, "mcpServers"))
        ).values()
        left = [one for one in entries if arguments_of(one, "serve", "connect", "wrap") is None]
        if left and place not in imported:
            yield (
                f"{folder} has {count(len(left), 'server')} of its own, not carried over. "
                "For those, run `mcpsup import claude-code` in that folder."
            )


def servers_in(output: Path) -> list[str]:
    return list(_existing(user_path(output))[2])


def merge(sources: list[Source], output: Path, clients: Sequence[Client]) -> bytes:
    """What `output` is to hold. Its own servers stay, and each source learns its `names`."""
    data, place, servers = _existing(user_path(output))
    added: Json = {}
    for source in sources:
        others = [one for one in clients if not one.is_in(source.path, source.place)]
        given_to_others = {name for one in others for name in one.only}
        # A host's --only may outlive a server, and would pick up a new one of that name.
        reserved = {name for one in clients for name in one.only} - servers.keys()
        for name, entry in source.entries.items():
            theirs = _essence(entry)
            numbered = (f"{name}-{number}" for number in itertools.count(2))
            for free in itertools.chain([name, f"{name}-{source.host.name}"], numbered):
                if free in reserved:
                    continue
                ours = _essence(servers[free] if free in servers else added.setdefault(free, entry))
                if ours == theirs or (free in servers and _can_stand_for(ours, theirs)):
                    break
            source.names[name] = free
            if ours != theirs:
                lost = ", ".join(f'"{key}"' for key in theirs if ours.get(key) != theirs[key])
                lost = f" Not carried over: {lost}." if lost else ""
                source.notes.append(f"{free} is there already, with settings that stay.{lost}")
            if _limits(ours) != _limits(theirs) and (_is_off(ours) or free in given_to_others):
                source.own_entry[name] = f"{free} in {output} is more confined than it is here"
    return edited(output, data, (place,), [], added) if added else data


def _existing(output: Path) -> tuple[bytes, str, Json]:
    if not output.exists():
        return b"" if output.suffix.lower() == ".toml" else b"{}\n", "mcpServers", {}
    load_config(output, dialect="native")
    document = read_document(output)
    place = next((key for key in document.data if fold(key) == "mcpservers"), "mcpServers")
    return output.read_bytes(), place, as_object(document.data.get(place))


def _essence(entry: Any) -> Json:
    usual = [("type", "stdio"), ("disabled", False), ("enabled", True), ("args", []), ("env", {})]
    return {key: value for key, value in as_object(entry).items() if (key, value) not in usual}


def _limits(entry: Json) -> Json:
    """The settings that filter tools, confine the server or switch it off."""
    confining: tuple[str, ...] = ("allow_tools", "deny_tools", "tool_overrides", "disabled")
    confining += ("sandbox", "sandbox_enabled")
    spellings = {
        fold(one) for key in keys.SERVER if key.field in confining for one in key.spellings
    }
    return {key: value for key, value in entry.items() if fold(key) in spellings}


def _can_stand_for(ours: Json, theirs: Json) -> bool:
    """Whether our entry can replace the host's: the same launch, and no fewer restrictions."""
    launch = [key for key in {*ours, *theirs} if fold(key) in _LAUNCH]
    return all(ours.get(key) == theirs.get(key) for key in [*launch, *_limits(theirs)])
