"""What a host says about a server outside its entry: that it is off, or that a tool is denied."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Final

from mcpsup.config.dialects.claude_projects import project_keys, repository_of
from mcpsup.config.dialects.hosts import Host, dig, locations
from mcpsup.config.dialects.permissions import apply_permissions, deny, remainders
from mcpsup.config.files import Document, read_document
from mcpsup.errors import ConfigError
from mcpsup.protocol.codec import Json, as_object

GEMINI_ALLOWED: Final = (("mcp", "allowed"), ("allowMCPServers",))

_SWITCH_FILES: Final = {
    "gemini": ("~/.gemini/mcp-server-enablement.json",),
    "copilot": ("~/.copilot/settings.json", "~/.copilot/config.json"),
}


def switch_files(path: Path | None, host: Host) -> list[Path]:
    """The files that may switch off this config's servers: those beside it, and the user's."""
    # Copilot's have such common names that only its own file's neighbours can be taken for them.
    if path is None or (
        host.name == "copilot" and not (host.owns(path) or path.stem == "mcp-config")
    ):
        return []
    users = [locations(file)[0] for file in _SWITCH_FILES.get(host.name, ())]
    beside = [path.absolute().with_name(file.name) for file in users]
    return list(dict.fromkeys([*beside, *(users if host.owns(path) else ())]))


class Switches:
    """One config's switches, from the rest of its file and from `switch_files`.

    Raises `ConfigError` if such a file cannot be read, since any server may be off in it.
    """

    def __init__(
        self, document: Document, host: Host, project: Path, claude_keys: Sequence[str]
    ) -> None:
        self._data, self._host = document.data, host.name
        self._others = [_read(one) for one in switch_files(document.path, host)]
        folders = [project, repository_of(project)] if host.name == "claude-code" else []
        names = [name for one in folders for name in project_keys(self._data, one)]
        scopes = [(), *(("projects", name) for name in names)]
        self._off = set(self._switched_off([(*one, key) for one in scopes for key in claude_keys]))
        allowed = (set(_names(self._data, *path)) for path in GEMINI_ALLOWED)
        self._allow_lists = [names for names in allowed if names and self._host == "gemini"]

    def apply(self, entry: Json, server: str) -> None:
        if self._is_off(server):
            entry["disabled"] = True
        if self._host == "opencode":
            apply_permissions(entry, server, self._data)
        deny(entry, list(self._denied(server)))

    def _is_off(self, server: str) -> bool:
        name = server.strip().lower() if self._host == "gemini" else server
        return name in self._off or any(server not in names for names in self._allow_lists)

    def _switched_off(self, claude_lists: list[tuple[str, ...]]) -> list[str]:
        match self._host:
            case "claude-code":
                return [name for path in claude_lists for name in _names(self._data, *path)]
            case "copilot":
                return [name for one in self._others for name in _names(one, "disabledMcpServers")]
            case "gemini":
                off = _names(self._data, "mcp", "excluded")
                off += _names(self._data, "excludeMCPServers")
                for name, state in (pair for one in self._others for pair in one.items()):
                    off += [name] * (as_object(state).get("enabled") is not True)
                return [name.strip().lower() for name in off]
        return []

    def _denied(self, server: str) -> Iterator[str]:
        if self._host == "gemini":  # which knows a tool as TOOL, mcp_SERVER_TOOL or SERVER__TOOL
            safe = re.sub(r"[^\w.:-]", "_", server)
            for name in _names(self._data, "excludeTools") + _names(self._data, "tools", "exclude"):
                qualified = remainders(name, f"mcp_{safe}_") + remainders(name, f"{safe}__")
                if not name.startswith(("run_shell_command", "ShellTool")):
                    yield from dict.fromkeys(qualified or [name])
        elif self._host == "zed":
            rules = as_object(dig(self._data, ("agent", "tool_permissions", "tools")))
            for name, rule in rules.items():
                if name.startswith(f"mcp:{server}:") and as_object(rule).get("default") == "deny":
                    yield name.removeprefix(f"mcp:{server}:")


def _read(path: Path) -> Json:
    if not os.path.lexists(path):
        return {}
    try:
        data = read_document(path).data
        if not isinstance(data, dict):
            raise ConfigError(f"{path}: expected an object.")
    except ConfigError as error:
        raise ConfigError(f"{error} It says which servers are off, so mend or delete it.") from None
    return data


def _names(data: Any, *path: str) -> list[str]:
    value = dig(data, path)
    names = value if isinstance(value, list) else [value]
    return [one for one in names if isinstance(one, str) and one]
