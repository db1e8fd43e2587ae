"""State files: owner-only, written atomically, and marked with the version of their format."""

import contextlib
import json
import os
import tempfile
import time
from pathlib import Path
from typing import Any, Final

import platformdirs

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
    replace(path, json.dumps({"version": version, **fields}, indent=2).encode())


def replace(path: Path, data: bytes, mode: int = 0o600) -> None:
    """At once, so that no reader and no crash finds a part of it."""
    make_folder(path.parent)
    fd, scratch = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")  # mode 0600
    try:
        with os.fdopen(fd, "wb") as file:
            file.write(data)
            file.flush()
            os.fchmod(fd, mode)
            os.fsync(fd)
        Path(scratch).replace(path)
    finally:
        Path(scratch).unlink(missing_ok=True)


def make_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)


def prune(folder: Path, version: int) -> None:
    """Delete the files that have not been touched for three months."""
    with contextlib.suppress(OSError):
        for path in folder.iterdir():
            with contextlib.suppress(OSError):
                if time.time() - path.stat().st_mtime > _KEPT_UNUSED:
                    read(path, version)  # which spares a later release's
                    path.unlink()
