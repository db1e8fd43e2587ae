"""The hosts whose files can be read, and telling which one a file belongs to."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Final, Literal

import attrs

from mcpsup import storage
from mcpsup.config import keys
from mcpsup.config.files import Document, KeyPath, user_path
from mcpsup.config.values import fold
from mcpsup.platform import folders, spelling
from mcpsup.protocol.codec import as_object

# Its references: none, ours, ${env:V} and the like, $V and ${V}, or {env:V}.
Syntax = Literal["none", "native", "editor", "shell", "braces"]


# The variables that move a host's files: the usual start of a path, and what takes its place.
_MOVED: Final = (
    ("~/.claude.json", "CLAUDE_CONFIG_DIR", ".claude.json"),
    ("~/.claude", "CLAUDE_CONFIG_DIR", ""),
    ("~/.codex", "CODEX_HOME", ""),
    ("~/.gemini", "GEMINI_CLI_HOME", ".gemini"),
    ("~/.copilot", "COPILOT_HOME", ""),
    ("~/.cline/data", "CLINE_DATA_DIR", ""),
    ("~/.cline", "CLINE_DIR", ""),
    ("~/.config/zed", "APPDATA", "Zed"),
    ("~/.config", "XDG_CONFIG_HOME", ""),
    # Where Windows has administrators' settings.
    ("/etc/claude-code", "PROGRAMFILES", "ClaudeCode"),
    ("/etc/claude-code", "PROGRAMDATA", "ClaudeCode"),
    ("/etc/codex", "PROGRAMDATA", "OpenAI/Codex"),
    *((f"/etc/{x}", "PROGRAMDATA", x) for x in ("cursor", "gemini-cli", "opencode", "windsurf")),
)
_PACKAGED_CLAUDE: Final = f"{folders.PACKAGED_CLAUDE}/Roaming"


def locations(file: str) -> list[Path]:
    """Where a path as in `Host.files` is: first where a variable moves it, last the usual place."""
    moved = [
        user_path(os.environ[variable]).absolute() / within / file[len(usual) + 1 :]
        for usual, variable, within in _MOVED
        if f"{file}/".startswith(f"{usual}/")
        and os.environ.get(variable)
        and not folders.is_fixed(file)
    ]
    start, _, rest = file.partition("/")
    if file.startswith("@/Claude/") and (local := os.environ.get("LOCALAPPDATA")):
        moved += filter(os.path.exists, (one / rest for one in Path(local).glob(_PACKAGED_CLAUDE)))
    starts = {"~": Path.home, "@": folders.app_settings, ".": Path.cwd}
    return [*moved, starts[start]() / rest if start in starts else Path(file)]


@attrs.frozen
class Host:
    """An application that runs MCP servers: where its config is, and how that is written."""

    name: str
    title: str
    pattern: str  # of its files' paths
    syntax: Syntax
    # `~` is the home folder, `@` the platform's folder for apps' settings, and `.` a project.
    files: tuple[str, ...]
    places: tuple[KeyPath, ...] = (("mcpServers",),)  # of the servers; the last is the usual one
    marks: tuple[str, ...] = ()  # keys of an entry that no other host has
    may_be_bare: bool = False  # its servers may be the whole file, with no key above them

    def owns(self, path: Path | None) -> bool:
        if path is None:
            return False
        moved = [one for file in self.files if file[0] == "~" for one in locations(file)[:-1]]
        pattern = f"(?i){self.pattern}$" if spelling.IGNORES_CASE else f"{self.pattern}$"
        return path.absolute() in moved or bool(re.search(pattern, path.absolute().as_posix()))

    def place_in(self, data: Any) -> KeyPath:
        if self.may_be_bare and _is_bare(data):
            return ()
        return next((one for one in self.places if dig(data, one) is not None), self.places[-1])


def _is_bare(data: Any) -> bool:
    """Whether every member is a server. Any other might be a rule that would then be missed."""
    members = as_object(data)
    return (
        bool(members)
        and "mcpServers" not in members
        and all(
            {"command", "url", "args", "type"} & as_object(one).keys() for one in members.values()
        )
    )


_EXTENSIONS: Final = "@/Code/User/globalStorage"

HOSTS: Final = {
    host.name: host
    for host in (
        Host(
            "claude-desktop",
            "Claude Desktop",
            r"/claude_desktop_config\.json",
            "none",
            ("@/Claude/claude_desktop_config.json",),
        ),
        Host(
            "claude-code",
            "Claude Code",
            r"/\.(mcp|claude)\.json",
            "native",
            ("~/.claude.json", "./.mcp.json"),
            marks=("headersHelper",),
            may_be_bare=True,
        ),
        Host(
            "cursor",
            "Cursor",
            r"/\.cursor/mcp\.json",
            "editor",
            ("~/.cursor/mcp.json", "./.cursor/mcp.json"),
        ),
        Host(
            "vscode",
            "VS Code",
            r"/(\.vscode|Code[^/]*/User)/(mcp|settings)\.json",
            "editor",
            ("@/Code/User/mcp.json", "@/Code/User/settings.json", "./.vscode/mcp.json"),
            (("mcp", "servers"), ("mcp.servers",), ("servers",)),
        ),
        Host(
            "codex",
            "Codex",
            r"/\.codex/config\.toml",
            "none",
            ("~/.codex/config.toml", "./.codex/config.toml"),
            (("mcp_servers",),),
            marks=(
                *("tool_timeout_sec", "startup_timeout_sec", "startup_timeout_ms", "env_vars"),
                *("http_headers", "env_http_headers", "bearer_token_env_var"),
                "default_tools_approval_mode",
            ),
        ),
        Host(
            "gemini",
            "Gemini CLI",
            r"/\.gemini/settings\.json",
            "shell",
            ("~/.gemini/settings.json", "./.gemini/settings.json"),
            marks=("httpUrl",),
        ),
        Host(
            "windsurf",
            "Windsurf",
            r"/(windsurf|devin)/mcp_config\.json",
            "editor",
            ("~/.codeium/windsurf/mcp_config.json", "~/.config/devin/mcp_config.json"),
            marks=("serverUrl",),
        ),
        Host(
            "cline",
            "Cline",
            r"/cline_mcp_settings\.json",
            "editor",
            (
                f"{_EXTENSIONS}/saoudrizwan.claude-dev/settings/cline_mcp_settings.json",
                "~/.cline/data/settings/cline_mcp_settings.json",
            ),
            marks=("transportType",),
        ),
        Host(
            "roo",
            "Roo Code",
            r"/(\.roo/mcp|settings/mcp_settings)\.json",
            "editor",
            (
                f"{_EXTENSIONS}/rooveterinaryinc.roo-cline/settings/mcp_settings.json",
                "./.roo/mcp.json",
            ),
        ),
        Host(
            "zed",
            "Zed",
            r"/\.?zed/settings\.json",
            "none",
            ("~/.config/zed/settings.json", "./.zed/settings.json"),
            (("context_servers",),),
        ),
        Host(
            "opencode",
            "OpenCode",
            r"/opencode\.jsonc?",
            "braces",
            (
                *("~/.config/opencode/opencode.json", "~/.config/opencode/opencode.jsonc"),
                *("./opencode.json", "./opencode.jsonc"),
            ),
            (("mcp", "servers"), ("mcp",)),
        ),
        Host(
            "copilot",
            "Copilot CLI",
            r"/(\.copilot/mcp-config|\.github/mcp)\.json",
            "native",
            ("~/.copilot/mcp-config.json", "./.github/mcp.json"),
            may_be_bare=True,
        ),
    )
}
DIALECTS: Final = ("native", *HOSTS)


def dig(data: Any, path: KeyPath) -> Any:
    for key in path:
        data = data.get(key) if isinstance(data, Mapping) else None
    return data


def recognise(document: Document) -> Host | None:
    """The host that a file belongs to, by its path or else by its shape. None for our own."""
    data, path = as_object(document.data), document.path
    if host := next((host for host in HOSTS.values() if host.owns(path)), None):
        return host
    # An entry that was pasted from elsewhere must not change the meaning of our own file.
    ours = {fold(key.field) for key in keys.TOP} - {"mcpservers"}
    is_users = path is not None and path.absolute() == storage.config_folder() / "mcp.json"
    return None if is_users or ours & {fold(str(key)) for key in data} else _by_shape(data)


def _by_shape(data: Mapping[str, Any]) -> Host | None:
    if "mcpServers" in data or "mcp_servers" in data:
        for host in HOSTS.values():
            entries = as_object(dig(data, host.places[0])).values()
            if any(mark in as_object(entry) for entry in entries for mark in host.marks):
                # One key is too little to stop expanding ${VAR} on, and ours has ${env:VAR} too.
                return attrs.evolve(host, syntax="native") if host.syntax == "editor" else host
        listed = [as_object(one) for one in as_object(data.get("mcpServers")).values()]
        if any(isinstance(entry.get("transport"), Mapping) for entry in listed):
            return attrs.evolve(HOSTS["cline"], syntax="native")
        return HOSTS["copilot"] if any(one.get("type") == "local" for one in listed) else None
    if "context_servers" in data:
        return HOSTS["zed"]
    entries = as_object(dig(data, HOSTS["opencode"].place_in(data))).values()
    if any(as_object(entry).get("type") in ("local", "remote") for entry in entries):
        return HOSTS["opencode"]
    return HOSTS["vscode"] if dig(data, HOSTS["vscode"].place_in(data)) is not None else None
