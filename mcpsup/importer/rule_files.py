"""Where each host keeps rules that know a server or a tool by its name."""

import contextlib
import glob
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Final

import attrs

from mcpsup.config.dialects.hosts import HOSTS, Host, dig, locations
from mcpsup.config.files import KeyPath, read_document, user_path
from mcpsup.errors import ConfigError
from mcpsup.importer import projects
from mcpsup.platform import spelling


@attrs.frozen
class Layout:
    """One host's files, as glob patterns. Paths start as in `Host.files`, or with `/`."""

    # Its settings folders: the user's, a project's and an administrator's.
    folders: tuple[str, ...] = ()
    # What is read in each of those, and what is read elsewhere.
    within: tuple[str, ...] = ()
    elsewhere: tuple[str, ...] = ()
    # Variables that name a further file, or a further folder.
    variables: tuple[str, ...] = ()
    # Databases and programs, which may hold a rule for any server and which we cannot read.
    opaque: tuple[str, ...] = ()


_MAC: Final = "/Library/Application Support"
_MAC_PROFILES: Final = "/Library/Managed Preferences"

LAYOUTS: Final = {
    "claude-desktop": Layout(opaque=("@/Claude/Local Storage", "@/Claude/config.json")),
    "claude-code": Layout(
        ("~/.claude", "./.claude", "/etc/claude-code", f"{_MAC}/ClaudeCode"),
        (
            *("settings.json", "settings.local.json", "remote-settings.json"),
            *("managed-settings.json", "managed-settings.d/*.json", "managed-mcp.json"),
            *("agents/**/*.md", "commands/**/*.md", "skills/*/SKILL.md"),
            *("plugins/cache/*/*/*/hooks/*.json", "plugins/cache/*/*/*/agents/*.md"),
            "plugins/cache/*/*/*/.claude-plugin/plugin.json",
        ),
        (f"{_MAC_PROFILES}/**/com.anthropic.claudecode.plist",),
    ),
    "cursor": Layout(
        ("~/.cursor", "./.cursor", "/etc/cursor", f"{_MAC}/Cursor"),
        (
            *("permissions.json", "cli-config.json", "cli.json", "hooks.json"),
            "projects/*/mcp-disabled.json",
        ),
        opaque=("@/Cursor/User/globalStorage", "~/.cursor/extensions", "~/.cursor-server"),
    ),
    "vscode": Layout(
        ("@/Code*/User", "@/Code*/User/profiles/*", "./.vscode"),
        ("settings.json", "prompts/*.md", "prompts/*.toolsets.jsonc"),
        ("./.github/agents/*.md", "./.github/prompts/*.md", "./.github/hooks/*.json"),
        opaque=("@/Code*/User/*Storage/**/state.vscdb", "~/.vscode/extensions", "~/.vscode-server"),
    ),
    "codex": Layout(
        ("~/.codex", "./.codex", "/etc/codex"),
        ("*.toml", "agents/*.toml", "hooks.json", "plugins/cache/*/*/*/hooks/*.json"),
        (f"{_MAC_PROFILES}/**/com.openai.codex.plist",),
    ),
    "gemini": Layout(
        ("~/.gemini", "./.gemini", "/etc/gemini-cli", f"{_MAC}/GeminiCli"),
        (
            *("settings.json", "system-defaults.json", "mcp-server-enablement.json"),
            *("policies/*.toml", "agents/*.md", "extensions/*/gemini-extension.json"),
            *("extensions/*/policies/*.toml", "extensions/*/hooks/*.json"),
        ),
        variables=("GEMINI_CLI_SYSTEM_SETTINGS_PATH", "GEMINI_CLI_SYSTEM_DEFAULTS_PATH"),
    ),
    "windsurf": Layout(
        (
            *("~/.codeium/windsurf", "./.windsurf", "/etc/windsurf", f"{_MAC}/Windsurf"),
            *("~/.config/devin", "./.devin"),
        ),
        ("hooks*.json", "config*.json", "mcp_config*.json"),
    ),
    "cline": Layout(
        ("~/.cline/data/settings",),
        ("global-settings.json",),
        opaque=(
            *("~/Documents/Cline/Hooks/*", "~/.cline/hooks/*", "~/.cline/plugins/*"),
            *("./.clinerules/hooks/*", "./.cline/hooks/*", "./.cline/plugins/*"),
        ),
    ),
    "roo": Layout(within=("custom_modes.yaml",), elsewhere=("./.roomodes",)),
    "zed": Layout(("~/.config/zed", "./.zed"), ("settings.json", "global_settings.json")),
    "opencode": Layout(
        ("~/.config/opencode", "~/.opencode", "./.opencode", "/etc/opencode", f"{_MAC}/opencode"),
        (
            *("opencode.json", "opencode.jsonc", "config.json"),
            *("agent/**/*.md", "agents/**/*.md", "mode/*.md", "modes/*.md"),
            *("plugin/*.[jt]s", "plugins/*.[jt]s"),
        ),
        variables=("OPENCODE_CONFIG", "OPENCODE_CONFIG_DIR"),
    ),
    "copilot": Layout(
        ("~/.copilot", "./.github/copilot"),
        (
            *("settings.json", "settings.local.json", "config.json", "permissions-config.json"),
            *("agents/*.md", "hooks/*.json", "skills/*/SKILL.md"),
        ),
        (
            "./.mcp.json",
            "./.github/agents/*.md",
            "./.github/hooks/*.json",
            "./.claude/settings*.json",
        ),
    ),
}

# Where hosts list the folders that they have been used in.
_PROJECT_LISTS: Final[tuple[tuple[str, KeyPath], ...]] = (
    ("~/.claude.json", ("projects",)),
    ("~/.codex/config.toml", ("projects",)),
    ("~/.gemini/trustedFolders.json", ()),
    ("~/.gemini/projects.json", ("projects",)),
    ("~/.copilot/config.json", ("trustedFolders",)),
    ("~/.copilot/permissions-config.json", ("locations",)),
)


def rule_files(config: Path, host: Host) -> list[Path]:
    """The files that may hold rules for the servers of `config`, which is one of them."""
    layout, folders = LAYOUTS.get(host.name, Layout()), _project_folders(config, host)
    named = [user_path(os.environ[one]) for one in layout.variables if os.environ.get(one)]
    homes = [*_matches(layout.folders, folders), *named]
    if projects.folder_of(config, host) is None and config.parent != Path.home():
        homes.append(config.parent)  # the host may have been pointed at it
    found = [config, *named, *_matches((*host.files, *layout.elsewhere), folders)]
    for home in dict.fromkeys(homes):
        found += [path for pattern in layout.within for path in _glob(home, pattern)]
    if config.name == ".mcp.json" and host.name != "copilot":  # which reads that file too
        found += rule_files(config, HOSTS["copilot"])
    return [path for path in dict.fromkeys(found) if os.path.lexists(path) and not path.is_dir()]


def opaque_file(config: Path, host: Host) -> Path | None:
    """A place where this host may have rules that cannot be read, if there is one."""
    patterns = LAYOUTS.get(host.name, Layout()).opaque
    return next(_matches(patterns, _project_folders(config, host)), None) if patterns else None


def _project_folders(config: Path, host: Host) -> list[Path]:
    """The folders in which these servers may be used, with those above them."""
    if project := projects.folder_of(config, host):
        return [project, *project.parents]
    folders = [config.parent]
    with contextlib.suppress(OSError):
        folders.append(Path.cwd())
    lists = [(path, key) for file, key in _PROJECT_LISTS for path in locations(file)]
    for path, key in dict.fromkeys([*lists, (config, ("projects",))]):
        with contextlib.suppress(ConfigError):  # its own host's import reports that
            listed = dig(read_document(path).data, key)
            names = listed if isinstance(listed, list | dict) else ()
            rooted = filter(spelling.is_rooted, map(str, names))
            folders += [Path(one) for one in rooted if "\0" not in one]
    return list(dict.fromkeys(one for folder in folders for one in (folder, *folder.parents)))


def _matches(patterns: Iterable[str], project_folders: list[Path]) -> Iterator[Path]:
    for pattern in patterns:
        if pattern.startswith("./"):
            for folder in project_folders:
                yield from _glob(folder, pattern[2:])
            continue
        # A variable may move the part before the first wildcard.
        fixed = pattern.partition("*")[0].rpartition("/")[0] if "*" in pattern else pattern
        for start in locations(fixed):
            yield from _glob(start, pattern[len(fixed) + 1 :])


def _glob(folder: Path, pattern: str) -> Iterator[Path]:
    whole = f"{glob.escape(str(folder))}/{pattern}".removesuffix("/")
    return map(Path, sorted(glob.glob(whole, recursive=True)))  # noqa: PTH207
