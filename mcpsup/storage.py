"""State files: owner-only, written atomically, and marked with the version of their format."""

import contextlib
import json
import os
import time
from pathlib import Path
from typing import Any, Final

import platformdirs

from mcpsup.platform import private_files

_KEPT_UNUSED: Final = 90 * 24 * 3600


class NewerFormat(OSError):
    """A later release wrote the file, so it is neither read nor overwritten."""


def state_folder() -> Path:
    return _home() or platformdirs.user_state_path("mcpsup")


def config_folder() -> Path:
    return _home() or platformdirs.user_config_path("mcpsup")


def _home() -> Path | None:
    home = os.environ.get("MCPSUP_HOME")
    return Path(home).expanduser().absolute() if home else None


def read(path: Path, version: int) -> dict[str, Any]:
    """The file's fields; none if it is missing or corrupt."""
    try:
        fields = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError, RecursionError):
        return {}
    if not isinstance(fields, dict) or not isinstance(fields.get("version"), int):
        return {}
    if fields.pop("version") > version:
        raise NewerFormat(f"{path} was written by a newer mcpsup. Upgrade, or delete it.")
    return fields


def write(path: Path, version: int, fields: dict[str, Any]) -> None:
    private_files.replace(path, json.dumps({"version": version, **fields}, indent=2).encode())


def prune(folder: Path, version: int) -> None:
    """Delete the files that have not been touched for three months."""
    with contextlib.suppress(OSError):
        for path in folder.iterdir():
            with contextlib.suppress(OSError):
                if time.time() - path.stat().st_mtime > _KEPT_UNUSED:
                    read(path, version)  # raises for a later release's file, which is kept
                    path.unlink()
