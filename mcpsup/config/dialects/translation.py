"""A host's whole file as native entries, with all that confines a server kept."""

from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Final

from msgspec import Struct

from mcpsup.config.dialects import inputs
from mcpsup.config.dialects.claude_projects import local_scope, project_of
from mcpsup.config.dialects.entries import ADAPTERS, Note, apply_dev_watch, apply_tools_list
from mcpsup.config.dialects.hosts import Host, dig
from mcpsup.config.dialects.references import rewritten, with_plugin_root
from mcpsup.config.dialects.switches import Switches
from mcpsup.config.files import Document, KeyPath
from mcpsup.config.keys import BadValue
from mcpsup.platform import spelling
from mcpsup.protocol.codec import as_object

CLAUDE_DISABLED: Final = ("disabledMcpServers", "disabledMcpjsonServers")

Warn = Callable[[KeyPath, str], None]


class Written(Struct, frozen=True):
    """An entry, and where its file has it."""

    path: KeyPath
    entry: Any


def translate(
    document: Document, host: Host, project: Path, warn: Warn, only_in: KeyPath | None = None
) -> dict[str, Written]:
    """A host's entries with native keys. `project` is the workspace of a file that has none."""
    data, workspace = document.data, workspace_of(document.path) or project
    if not isinstance(data, Mapping):
        raise BadValue((), "expected an object")
    places = [host.place_in(data)]
    if host.name == "claude-code":
        places.append(local_scope(data, project_of(data, project)))
    places = places if only_in is None else [only_in]
    defaults = inputs.defaults_in(data) if host.name == "vscode" else {}
    switches = Switches(document, host, project, CLAUDE_DISABLED)
    servers = {}
    for path, entry in _entries(data, places, host):
        if isinstance(entry, Mapping):
            entry = rewritten(dict(entry), host.syntax, workspace)
            entry = inputs.with_defaults(entry, defaults) if defaults else entry
            if host.name == "claude-code" and document.path and document.path.name == ".mcp.json":
                entry = with_plugin_root(entry, document.path.absolute().parent)
            if host.name == "vscode":
                apply_dev_watch(entry, workspace)
                _apply_sandbox(entry, document, host, workspace, partial(_note, warn, path))
            kind = entry.get("type")
            if adapt := ADAPTERS.get(host.name):
                adapt(entry, partial(_note, warn, path))
            _keep_what_the_host_uses(entry, entry.get("type") or kind, partial(_note, warn, path))
            if host.name == "zed" and not (entry.get("command") or entry.get("url")):
                warn(path, "this is a Zed extension, which only Zed can run. It is left out.")
                continue
            apply_tools_list(entry)
            switches.apply(entry, path[-1])
        servers[path[-1]] = Written(path, entry)
    return servers


def _apply_sandbox(
    entry: dict[str, Any], document: Document, host: Host, workspace: Path, note: Note
) -> None:
    if "sandboxEnabled" in entry:
        from mcpsup.config.dialects import vscode_sandbox

        beside_servers = dig(document.data, (*host.place_in(document.data)[:-1], "sandbox"))
        shared = rewritten(beside_servers, host.syntax, workspace)
        vscode_sandbox.apply(entry, shared, workspace_of(document.path), note)


def own_arguments(entry: Any, commands: Collection[str] = ("serve", "connect")) -> list[str] | None:
    """If this entry runs one of these commands of mcpsup's, what follows that."""
    arguments = as_object(entry).get("args")
    words = [as_object(entry).get("command"), *(arguments if isinstance(arguments, list) else [])]
    for index, word in enumerate(texts := list(map(str, words))):
        is_us = spelling.program_name(word).partition("@")[0] == "mcpsup"
        if is_us and "".join(texts[index + 1 : index + 2]) in commands:
            return texts[index + 2 :]
    return None


def _keep_what_the_host_uses(entry: dict[str, Any], kind: Any, note: Note) -> None:
    """No host runs the command of an entry whose type is remote, so that stays unused here too."""
    if kind and entry.get("command") and entry.get("url"):
        del entry[unused := "url" if str(kind).lower() in ("stdio", "local") else "command"]
        note(unused, 'with this "type" it is not used. Without one, the command serves the URL.')


def _note(warn: Warn, path: KeyPath, key: str, text: str) -> None:
    warn((*path, key), text)


def workspace_of(path: Path | None) -> Path | None:
    folder = path.absolute().parent if path else None
    is_projects = folder and folder.name.startswith(".") and folder.parent != Path.home()
    return folder.parent if folder and is_projects else None


def _entries(
    data: Mapping[str, Any], places: list[KeyPath], host: Host
) -> Iterator[tuple[KeyPath, Any]]:
    for place in places:
        if not isinstance(table := dig(data, place), Mapping | None):
            raise BadValue(place, "expected an object")
        for name, entry in (table or {}).items():
            yield (*place, str(name)), entry
