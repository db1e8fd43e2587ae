"""State files: owner-only, written atomically, and marked with the version of their format."""

import contextlib
import json
import os
import time
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Final

from mcpsup.errors import ConfigError
from mcpsup.platform import folders, private_files, spelling

_KEPT_UNUSED: Final = 90 * 24 * 3600
# A host's `home=`. Tasks and trio's threads inherit it, so each supervisor keeps to its own.
_own_home: Final[ContextVar[Path | None]] = ContextVar("home", default=None)


class NewerFormat(OSError):
    """A later release wrote the file, so it is neither read nor overwritten."""


def state_folder() -> Path:
    return _home() or folders.own_state()


def config_folder() -> Path:
    return _home() or folders.own_config()


def checked_home(home: object) -> Path | None:
    """A host's `home=` as an absolute path. The folder is made when it is first written to."""
    if home is None:
        return None
    written = os.fspath(home) if isinstance(home, os.PathLike) else home
    if not isinstance(written, str):
        raise TypeError(f"home must be the path of a folder, not {type(written).__name__}")
    if not written.strip() or "\0" in written:
        raise ValueError(f"home must be the path of a folder, not {written!r}")
    path = Path(os.path.expanduser(written)).absolute()  # noqa: PTH111 - an unknown user is no error
    nearest = next(one for one in (path, *path.parents) if os.path.lexists(one))
    if not os.path.isdir(nearest):
        raise ConfigError(f"home cannot be used, since {nearest} is not a folder")
    return path


@contextlib.contextmanager
def using(home: Path | None) -> Iterator[None]:
    """Within the block, this takes the place of MCPSUP_HOME. None is the usual folder."""
    token = _own_home.set(home)
    try:
        yield
    finally:
        _own_home.reset(token)


def own_home() -> Path | None:
    """The folder that this task is `using`."""
    return _own_home.get()


def command(*arguments: str) -> str:
    """A command line for the user, which works on the same state folder as this task."""
    line, home = spelling.join(["mcpsup", *arguments]), _own_home.get()
    return line if home is None else spelling.with_variable("MCPSUP_HOME", str(home), line)


def _home() -> Path | None:
    if (own := _own_home.get()) is not None:
        return own
    home = os.environ.get("MCPSUP_HOME")
    return Path(home).expanduser().absolute() if home else None


def read(path: Path, version: int) -> dict[str, Any]:
    """The file's fields; none if it is missing or corrupt."""
    try:
        fields = json.loads(private_files.read(path))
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
