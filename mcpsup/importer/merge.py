"""Finding hosts' files, and merging their servers into a native config."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Final

import attrs

from mcpsup.config import keys
from mcpsup.config.dialects.hosts import HOSTS, Host, dig, locations, recognise
from mcpsup.config.dialects.translation import Written, translate, workspace_of
from mcpsup.config.entries import EntryReader
from mcpsup.config.files import Document, read_document, read_text, user_path, without_comments
from mcpsup.config.keys import BadValue
from mcpsup.config.load import load_config
from mcpsup.config.model import ServerConfig
from mcpsup.config.values import fold
from mcpsup.config.variables import literal, with_files_from
from mcpsup.errors import ConfigError
from mcpsup.importer import projects
from mcpsup.importer.file_edit import edited
from mcpsup.importer.installed_entries import Client, arguments_of
from mcpsup.protocol.codec import Json, as_object
from mcpsup.text import count
from mcpsup.transports.local import environment

_PASS_ALL: Final = ("claude-code", "cursor", "vscode", "windsurf", "zed", "opencode", "gemini")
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
    """One host's file, and what an import makes of its servers. Each is known by its name there."""

    path: Path
    host: Host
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
        servers = [self.movable[name] for name in names]
        return [name for one in servers for name in (*one.variables, *environment.named(one))]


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


def read_source(path: Path, dialect: str | None, output: Path) -> Source:
    document = read_document(path := Path(os.path.normpath(path.absolute())))
    host = (recognise(document) if dialect is None else HOSTS.get(dialect)) or _UNKNOWN
    source, reader = Source(path, host), EntryReader(document, path)
    try:
        # Servers run in the project folder, whichever that is at the time.
        found = translate(document, host, Path(), reader.warn)
    except BadValue as bad:
        raise ConfigError(reader.describe(bad)) from None
    source.written = as_object(dig(document.data, host.place_in(document.data)))
    for name, written in found.items():
        if arguments_of(source.written.get(name), "serve", "connect", "wrap") is not None:
            continue
        if _needs_workspace(source, as_object(dig(document.data, written.path))):
            source.notes.append(
                f"{name} needs the path of the host's workspace, so it stays there."
            )
        else:
            _take(source, name, written, reader)
    if project := projects.folder_of(path, host):
        source.notes += projects.carry_over(source.entries, project, host, output)
    for name, entry in source.entries.items():
        if _is_off(entry):  # it stays in the host's file, where the host's own switch works
            source.movable.pop(name, None)
    source.notes += [*reader.warnings, *_about_projects(document, source)]
    if host.name in _PASS_ALL and any("command" in one for one in source.entries.values()):
        source.notes.append(
            f"a server may have had all of {host.title}'s variables, and now gets only the usual "
            'ones. Name any other that it needs in its "inheritEnv".'
        )
    return source


def _needs_workspace(source: Source, entry: Json) -> bool:
    """Whether a user-wide entry needs ${workspace…}. Some hosts would make that "/"."""
    if source.host.syntax != "editor" or workspace_of(source.path) is not None:
        return False
    rest = [value for key, value in entry.items() if (key, value) != ("cwd", "${workspaceFolder}")]
    return "${workspace" in str(rest)


def _take(source: Source, name: str, written: Written, reader: EntryReader) -> None:
    entry = written.entry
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
        if key in ("args", "env"):
            native[key] = _as_written(value)
        if fold(key) in ("envfile", "cafile") and not str(value).startswith(("/", "~", "$")):
            native[key] = f"{literal(str(source.path.parent))}/{value}"
    source.entries[name] = native
    if server.problem is not None:
        source.notes.append(server.problem.message)
    elif "headersHelper" not in as_object(dig(reader.document.data, written.path)):
        source.movable[name] = server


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


def _about_projects(document: Document, source: Source) -> Iterator[str]:
    known = dig(document.data, ("projects",)) if source.host.name == "claude-code" else {}
    for folder, project in as_object(known).items():
        if servers := as_object(as_object(project).get("mcpServers")):
            yield f"{folder} has {count(len(servers), 'server')} of its own, not carried over."


def servers_in(output: Path) -> list[str]:
    return list(_existing(user_path(output))[2])


def merge(sources: list[Source], output: Path, clients: Sequence[Client]) -> bytes:
    """What `output` is to hold. Its own servers stay, and each source learns its `names`."""
    data, place, servers = _existing(user_path(output))
    added: Json = {}
    for source in sources:
        others = [one for one in clients if not one.path.samefile(source.path)]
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
                source.notes.append(f"{free} is there already, with settings that stay.")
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
    """The settings that filter tools or switch the server off."""
    confining = ("allow_tools", "deny_tools", "disabled", "sandbox_enabled")
    spellings = {
        fold(one) for key in keys.SERVER if key.field in confining for one in key.spellings
    }
    return {key: value for key, value in entry.items() if fold(key) in spellings}


def _can_stand_for(ours: Json, theirs: Json) -> bool:
    """Whether our entry can replace the host's: the same launch, and no fewer restrictions."""
    launch = [key for key in {*ours, *theirs} if fold(key) in _LAUNCH]
    return all(ours.get(key) == theirs.get(key) for key in [*launch, *_limits(theirs)])
