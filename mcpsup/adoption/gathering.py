"""Finding hosts' files, and merging their servers into a native config."""

import itertools
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Final

import attrs
import platformdirs

from mcpsup.adoption import projects
from mcpsup.adoption.editing import edited
from mcpsup.config import keys
from mcpsup.config.dialects.hosts import HOSTS, Host, dig, recognise
from mcpsup.config.dialects.translation import Written, own_arguments, translate, workspace_of
from mcpsup.config.entries import EntryReader
from mcpsup.config.files import Document, read_document, read_text, user_path, without_comments
from mcpsup.config.keys import BadValue
from mcpsup.config.load import load_config
from mcpsup.config.values import fold
from mcpsup.config.variables import literal, with_files_from
from mcpsup.errors import ConfigError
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
)
_UNKNOWN: Final = Host("native", "An unknown host", "", "native", ())


@attrs.define
class Source:
    path: Path
    host: Host
    entries: dict[str, Json] = attrs.Factory(dict)  # those that can be carried over, as ours
    names: dict[str, str] = attrs.Factory(dict)  # what each is called in the native config
    movable: list[str] = attrs.Factory(list)  # those that will work there as they did here
    variables: list[str] = attrs.Factory(list)  # that they need from the host
    notes: list[str] = attrs.Factory(list)


def find(*, in_project: bool, host: str | None = None) -> Iterator[Path]:
    """The user's own files, or else those in the current folder."""
    starts = {"~": Path.home(), "@": platformdirs.user_config_path()}
    for one in HOSTS.values():
        for start, _, rest in (file.partition("/") for file in one.files):
            path = starts.get(start, Path.cwd()) / rest
            if host in (None, one.name) and (start == ".") == in_project and _has_content(path):
                yield path


def _has_content(path: Path) -> bool:
    """Editors leave files that are empty, or hold only comments."""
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
    for name, written in found.items():
        if own_arguments(written.entry) is not None:
            continue
        if _needs_workspace(source, as_object(dig(document.data, written.path))):
            source.notes.append(
                f"{name} needs the path of the host's workspace, so it stays there."
            )
        else:
            _take(source, name, written, reader)
    if project := projects.folder_of(path, host):
        source.notes += projects.carry_over(source.entries, project, host, output)
    source.notes += [*reader.warnings, *_about_projects(document, source)]
    if host.name in _PASS_ALL and any("command" in one for one in source.entries.values()):
        source.notes.append(
            f"a server may have had all of {host.title}'s variables, and now gets only the usual "
            'ones. Name any other that it needs in its "inheritEnv".'
        )
    return source


def _needs_workspace(source: Source, entry: Json) -> bool:
    """In a user's file that would become ".", and some hosts start mcpsup in "/"."""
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
    members = keys.members(entry, written.path, keys.SERVER, lambda *_: None)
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
        source.movable.append(name)
        source.variables += [*server.variables, *environment.named(server)]


def _as_written(value: Any) -> Any:
    """3.10 may be a version."""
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
        disabled = as_object(project).get("disabledMcpServers")
        for name in [
            one for one in source.movable if isinstance(disabled, list) and one in disabled
        ]:
            source.movable.remove(name)
            yield f"{name} is disabled in {folder} alone, which mcpsup's config cannot say."


def merge(sources: list[Source], output: Path) -> bytes:
    """What `output` is to hold. Its own servers stay, and each source learns its `names`."""
    data, place, servers = _existing(user_path(output))
    added: Json = {}
    for source in sources:
        for name, entry in source.entries.items():
            theirs = _essence(entry)
            numbered = (f"{name}-{number}" for number in itertools.count(2))
            for free in itertools.chain([name, f"{name}-{source.host.name}"], numbered):
                ours = _essence(servers.get(free) or added.setdefault(free, entry))
                if ours == theirs or (free in servers and _can_stand_for(ours, theirs)):
                    break
            source.names[name] = free
            if ours != theirs:
                source.notes.append(f"{free} is there already, with settings that stay.")
    needed = [name for source in sources for name in source.variables]
    for source in sources:
        source.variables = needed  # every host gets all the servers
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


def _can_stand_for(ours: Json, theirs: Json) -> bool:
    """The same launch, and no less confined. A second copy would get round a filter of ours."""
    launch = [key for key in {*ours, *theirs} if fold(key) in _LAUNCH]
    limits = [key for key in theirs if fold(key).endswith(("tools", "abled"))]
    return all(ours.get(key) == theirs.get(key) for key in launch + limits)
