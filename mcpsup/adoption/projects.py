"""What a project's servers need in order to work, as before, from a config outside it."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from mcpsup.config.dialects.hosts import Host, dig
from mcpsup.config.dialects.translation import CLAUDE_DISABLED
from mcpsup.config.files import read_document
from mcpsup.config.variables import literal
from mcpsup.errors import ConfigError
from mcpsup.protocol.codec import Json


def folder_of(path: Path, host: Host) -> Path | None:
    """The project that this file of a host's belongs to, if any."""
    users = {Path.home() / file[2:] for file in host.files if file.startswith("~/")}
    for file in [file[2:] for file in host.files if file.startswith("./")]:
        if path not in users and str(path).endswith(f"/{file}"):
            return path.parents[file.count("/")]
    return None


def carry_over(entries: dict[str, Json], project: Path, host: Host, output: Path) -> list[str]:
    """Mends the entries, and returns a note on each change."""
    notes = []
    disabled = set(_disabled_by_claude(project)) if host.name == "claude-code" else set()
    for name, entry in entries.items():
        if name in disabled:
            entry["disabled"] = True
            notes.append(f"{name} is disabled in Claude Code's settings, and stays so.")
        if output.parent != project and _needs_folder(entry, project):
            entry["cwd"] = os.path.normpath(f"{literal(str(project))}/{entry.get('cwd', '')}")
            notes.append(f'{name} has paths within {project}, so its "cwd" is set.')
    return notes


def _needs_folder(entry: Json, project: Path) -> bool:
    if "command" not in entry or entry.get("cwd"):
        return "command" in entry and _is_relative(str(entry["cwd"]))
    arguments = entry["args"] if isinstance(entry.get("args"), list) else []
    words = [str(word).rpartition("=")[2] for word in [entry["command"], *arguments]]
    return any(_is_relative(word) and os.path.lexists(project / word) for word in words)


def _is_relative(path: str) -> bool:
    return path[:1] not in ("", "/", "~", "$")


def _disabled_by_claude(project: Path) -> Iterator[str]:
    """It keeps that out of the project's file, which is shared."""
    places = {
        Path.home() / ".claude.json": ("projects", str(project)),
        Path.home() / ".claude/settings.json": (),
        project / ".claude/settings.json": (),
        project / ".claude/settings.local.json": (),
    }
    for path, within in places.items():
        with contextlib.suppress(ConfigError):
            data = read_document(path).data
            for names in (dig(data, (*within, key)) for key in CLAUDE_DISABLED):
                yield from map(str, names if isinstance(names, list) else ())
