"""The part of Claude Code's own file that belongs to one project: its local scope."""

import os
from pathlib import Path
from typing import Any

from mcpsup.config.dialects.hosts import dig
from mcpsup.config.files import KeyPath


def project_of(data: Any, folder: Path) -> Path:
    """The project whose part applies in this folder. In a Git repository, that is its root."""
    return folder if dig(data, local_scope(folder)) else repository_of(folder)


def repository_of(folder: Path) -> Path:
    """The root of the Git repository that this folder is in, or else the folder."""
    if not folder.is_absolute():  # no folder in particular
        return folder
    return next((one for one in (folder, *folder.parents) if os.path.lexists(one / ".git")), folder)


def local_scope(project: Path) -> KeyPath:
    return "projects", str(project), "mcpServers"
