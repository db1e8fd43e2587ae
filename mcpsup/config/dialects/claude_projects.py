"""The part of Claude Code's own file that belongs to one project: its local scope."""

import os
from pathlib import Path
from typing import Any

from mcpsup.config.dialects.hosts import dig
from mcpsup.config.files import KeyPath
from mcpsup.platform import spelling
from mcpsup.protocol.codec import as_object


def project_of(data: Any, folder: Path) -> Path:
    """The project whose part applies in this folder. In a Git repository, that is its root."""
    return folder if dig(data, local_scope(data, folder)) else repository_of(folder)


def repository_of(folder: Path) -> Path:
    """The root of the Git repository that this folder is in, or else the folder."""
    if not folder.is_absolute():  # no folder in particular
        return folder
    return next((one for one in (folder, *folder.parents) if os.path.lexists(one / ".git")), folder)


def project_keys(data: Any, project: Path) -> list[str]:
    """The file's names for a project. On Windows they vary in slashes and in case."""
    if not spelling.IGNORES_CASE:
        return [str(project)]
    written = [key for key in as_object(dig(data, ("projects",))) if Path(key) == project]
    return sorted(written, key=lambda key: "\\" in key) or [project.as_posix()]


def local_scope(data: Any, project: Path) -> KeyPath:
    scopes = [("projects", key, "mcpServers") for key in project_keys(data, project)]
    return next((one for one in scopes if dig(data, one)), scopes[0])
