"""A host's whole file as native entries, with all that confines a server kept."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path, PurePath
from typing import Any, Final

import attrs

from mcpsup.config.dialects.entries import ADAPTERS
from mcpsup.config.dialects.hosts import Host, dig
from mcpsup.config.dialects.permissions import apply_permissions
from mcpsup.config.dialects.references import rewritten
from mcpsup.config.files import Document, KeyPath
from mcpsup.config.keys import BadValue
from mcpsup.protocol.codec import Json, as_object

GEMINI_ALLOWED: Final = (("mcp", "allowed"), ("allowMCPServers",))
CLAUDE_DISABLED: Final = ("disabledMcpServers", "disabledMcpjsonServers")

Warn = Callable[[KeyPath, str], None]


@attrs.frozen
class Written:
    """An entry, and where its file has it."""

    path: KeyPath
    entry: Any


def translate(document: Document, host: Host, project: Path, warn: Warn) -> dict[str, Written]:
    """`project` stands in for the workspace of a file that belongs to none."""
    data, workspace = document.data, workspace_of(document.path) or project
    if not isinstance(data, Mapping):
        raise BadValue((), "expected an object")
    places = [host.place_in(data)]
    if host.name == "claude-code":
        places.append(("projects", str(project), "mcpServers"))
    servers = {}
    for path, entry in _entries(data, places, host):
        if isinstance(entry, Mapping):
            entry = rewritten(dict(entry), host.syntax, workspace)
            if adapt := ADAPTERS.get(host.name):
                adapt(entry, partial(_note, warn, path))
            if host.name == "zed" and not (entry.get("command") or entry.get("url")):
                warn(path, "this is a Zed extension, which only Zed can run. It is left out.")
                continue
            _confine(entry, path[-1], data, host, project)
        servers[path[-1]] = Written(path, entry)
    for path in (("excludeTools",), ("tools", "exclude")) if host.name == "gemini" else ():
        if dig(data, path):
            warn(path, 'this is not applied. Name a server\'s tools in its own "excludeTools".')
    return servers


def own_arguments(entry: Any) -> list[str] | None:
    """If this entry runs `mcpsup serve` or `mcpsup connect`, what follows that."""
    arguments = as_object(entry).get("args")
    words = [as_object(entry).get("command"), *(arguments if isinstance(arguments, list) else [])]
    for index, word in enumerate(texts := list(map(str, words))):
        is_us = PurePath(word).name.partition("@")[0] == "mcpsup"
        if is_us and texts[index + 1 : index + 2] in (["serve"], ["connect"]):
            return texts[index + 2 :]
    return None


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


def _confine(entry: Json, name: str, data: Mapping[str, Any], host: Host, project: Path) -> None:
    """Apply what the file says of this server elsewhere."""
    denied, allowed = list[KeyPath](), list[KeyPath]()
    if host.name == "claude-code":
        denied = [
            (*within, key) for within in ((), ("projects", str(project))) for key in CLAUDE_DISABLED
        ]
    elif host.name == "gemini":
        denied = [("mcp", "excluded"), ("excludeMCPServers",)]
        allowed = list(GEMINI_ALLOWED)
    is_denied = any(name in _names(dig(data, path)) for path in denied)
    is_left_out = any(
        names and name not in names for names in (_names(dig(data, p)) for p in allowed)
    )
    if is_denied or is_left_out:
        entry["disabled"] = True
    if host.name == "opencode":
        apply_permissions(entry, name, data)


def _names(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
