"""The record of which project files the user has approved, and with what content."""

import hashlib
import os
from pathlib import Path
from typing import Final

from mcpsup import storage
from mcpsup.config.files import read_text, user_path
from mcpsup.config.model import Config, ProjectFile
from mcpsup.errors import ConfigError, Error

PROJECT_FILE: Final = ".mcp.json"
_VERSION: Final = 1


def record_of(path: Path) -> Path:
    """The file that records one project's trust. With one for each, no lock is needed."""
    name = hashlib.sha256(os.fsencode(path)).hexdigest()[:32]
    return storage.state_folder() / "trust" / f"{name}.json"


def read_project_file(path: Path) -> ProjectFile:
    if not os.path.isfile(path):  # noqa: PTH113
        raise ConfigError(f"there is no file {path}")
    if path.name != PROJECT_FILE:
        raise ConfigError(
            f"only a {PROJECT_FILE} needs trust. To use {path}, name it as the config."
        )
    text = read_text(path)
    try:
        approved = storage.read(record_of(path), _VERSION).get("sha256")
    except OSError:
        approved = None
    is_trusted = approved == _digest(text)
    return ProjectFile(path=path, text=text, trusted=is_trusted, home=storage.own_home())


def locate(project: str | os.PathLike[str]) -> Path:
    """A project's file. Only its folder is resolved, so a link to a trusted file earns no trust."""
    path = user_path(project)
    path = path / PROJECT_FILE if os.path.isdir(path) else path
    return Path(os.path.realpath(path.parent), path.name)


def trust(
    project: ProjectFile | Config | str | os.PathLike[str] = ".",
    *,
    revoke: bool = False,
    home: str | os.PathLike[str] | None = None,
) -> None:
    """Approve a project's `.mcp.json`, or take the approval back.

    Given a discovered config or its `project_file`, this approves the text that is in there, which
    is what the user was shown. Given a file or a folder, it approves what the file holds now.
    With `home`, the approval is recorded in that folder, and holds for supervisors that use it.
    The default is the `home` that the config was discovered in.
    """
    if isinstance(project, Config):
        if project.project_file is None:
            raise ConfigError("this config has no discovered project file")
        project = project.project_file
    path = project.path if isinstance(project, ProjectFile) else locate(project)
    home = project.home if home is None and isinstance(project, ProjectFile) else home
    with storage.using(storage.checked_home(home)):
        record = record_of(path)
    try:
        storage.read(record, _VERSION)  # a newer release's record stays as it is
        if revoke:
            record.unlink(missing_ok=True)
        else:
            shown = project if isinstance(project, ProjectFile) else read_project_file(path)
            storage.write(record, _VERSION, {"path": str(path), "sha256": _digest(shown.text)})
    except OSError as error:
        raise Error(f"the trust in {path} cannot be recorded: {error}") from None


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
