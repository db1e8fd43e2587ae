"""What a project's servers need in order to work, as before, from a config outside it."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from mcpsup.config.dialects.claude_projects import project_keys
from mcpsup.config.dialects.hosts import Host, dig, locations
from mcpsup.config.dialects.translation import CLAUDE_DISABLED
from mcpsup.config.files import read_document
from mcpsup.config.variables import literal
from mcpsup.errors import ConfigError
from mcpsup.platform import spelling
from mcpsup.protocol.codec import Json


def folder_of(path: Path, host: Host) -> Path | None:
    """The project that this file of a host's belongs to, if any."""
    users = {one for file in host.files if file.startswith("~/") for one in locations(file)}
    for file in [file[2:] for file in host.files if file.startswith("./")]:
        if path not in users and path.as_posix().endswith(f"/{file}"):
            return path.parents[file.count("/")]
    return None


def carry_over(entries: dict[str, Json], project: Path, host: Host, output: Path) -> list[str]:
    """Adjust a project's entries to work from `output`, and return a note on each change."""
    notes = []
    disabled = set(_disabled_by_claude(project)) if host.name == "claude-code" else set()
    for name, entry in entries.items():
        if name in disabled:
            entry["disabled"] = True
            notes.append(f"{name} is disabled in Claude Code's settings, and stays so.")
        cwd = str(entry.get("cwd", ""))
        if "command" in entry and output.parent != project and is_relative(cwd):
            entry["cwd"] = os.path.normpath(f"{literal(str(project))}/{cwd}")
            notes.append(f'{name} goes on running in {project}. Remove its "cwd" to change that.')
    return notes


def is_relative(written: str) -> bool:
    return not (spelling.is_rooted(written) or written.startswith(("~", "$")))


def _disabled_by_claude(project: Path) -> Iterator[str]:
    """The project's servers that Claude Code has disabled. It records that in its own files."""
    own, users = (locations(one)[0] for one in ("~/.claude.json", "~/.claude/settings.json"))
    settings = project / ".claude/settings.json", project / ".claude/settings.local.json"
    for path in (own, users, *settings):
        with contextlib.suppress(ConfigError):
            data = read_document(path).data
            in_own = [("projects", key) for key in project_keys(data, project)]
            scopes: list[tuple[str, ...]] = [*in_own] if path == own else [()]
            for names in (dig(data, (*one, key)) for one in scopes for key in CLAUDE_DISABLED):
                yield from map(str, names if isinstance(names, list) else ())
