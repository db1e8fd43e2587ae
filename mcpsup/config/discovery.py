"""The config that applies in a folder: the user's file, overlaid by the project's."""

import os
from pathlib import Path
from typing import Final

import attrs

from mcpsup import storage
from mcpsup.config import trust_store
from mcpsup.config.files import parse_document, read_document, user_path
from mcpsup.config.load import load_config, load_documents, server_names
from mcpsup.config.model import Config, ProjectFile, ServerConfig
from mcpsup.errors import ConfigError

# A stranger's file is parsed on the thread that serves, and each of its names gets an actor.
MAX_UNTRUSTED_SIZE: Final = 64 * 1024  # characters
MAX_UNTRUSTED_NAMES: Final = 100


def user_file() -> Path:
    return storage.config_folder() / "mcp.json"


def discover_config(
    project_dir: str | os.PathLike[str] | None = None,
    *,
    home: str | os.PathLike[str] | None = None,
) -> Config:
    """The user's `mcp.json`, overlaid by the folder's `.mcp.json` if that is trusted.

    Until it is, only the names of its servers are read, and those are `untrusted`.
    With `home`, the user's file and the record of trust are those in that folder.
    """
    with storage.using(storage.checked_home(home)):
        return _discover_in(project_dir or ".")


def reread(config: Config, moved_to: Path | None = None) -> Config:
    """The config as its files are now. One from a dict stays as it is."""
    if config.project_dir is not None:
        return _discover_in(moved_to) if moved_to else _rediscover(config, config.project_dir)
    if config.path is None:
        return config
    workspace = moved_to or config.workspace
    return load_config(config.path, dialect=config.dialect, project_dir=workspace)


def _discover_in(folder: str | os.PathLike[str]) -> Config:
    return _discover(Path(os.path.realpath(user_path(folder))), strict=False)


def _rediscover(config: Config, folder: Path) -> Config:
    """Read the files again. A broken one raises, unless its trust has just been revoked."""
    try:
        return _discover(folder, strict=True)
    except ConfigError as error:
        project = config.project_file
        if project is None or not project.trusted or trust_store.record_of(project.path).exists():
            raise
        mine = {name: one for name, one in config.servers.items() if one.file != project.path}
        project = attrs.evolve(project, trusted=False)
        secrets = {name: one for name, one in config.secrets.items() if one.file != project.path}
        rest = attrs.evolve(
            config, servers=mine, secrets=secrets, project_file=project, warnings=(str(error),)
        )
        return _with_untrusted(rest, project, list(config.servers))


def _discover(folder: Path, *, strict: bool) -> Config:
    mine, path = user_file(), folder / trust_store.PROJECT_FILE
    documents = [read_document(mine)] if os.path.exists(mine) else []
    project, names, warnings = None, list[str](), list[str]()
    try:
        if os.path.lexists(path):
            project = trust_store.read_project_file(path)
            if project.trusted:
                documents.append(parse_document(path, project.text))
            elif len(project.text) <= MAX_UNTRUSTED_SIZE:
                names = server_names(parse_document(path, project.text))[:MAX_UNTRUSTED_NAMES]
    except ConfigError as error:
        # A stranger's broken file must not cost the user their own servers.
        if (strict and trust_store.record_of(path).exists()) or (project and project.trusted):
            raise
        warnings.append(str(error))
    config = load_documents(documents, folder, discovered=True)
    if project is not None and not project.trusted:
        config = _with_untrusted(config, project, names)
    return attrs.evolve(
        config,
        project_dir=folder,
        project_file=project,
        home=storage.own_home(),
        files=tuple(dict.fromkeys([mine, path, trust_store.record_of(path), *config.files])),
        warnings=(*config.warnings, *warnings),
    )


def _with_untrusted(config: Config, project: ProjectFile, names: list[str]) -> Config:
    """Add the project's servers as `untrusted`. None of them displaces one of the user's."""
    theirs = {n: ServerConfig(name=n, untrusted=True) for n in names if n not in config.servers}
    advice = f"To look at it, run: {storage.command('trust')}"
    warning = f"{project.path} is not trusted as it is now. {advice}"
    return attrs.evolve(
        config, servers={**config.servers, **theirs}, warnings=(*config.warnings, warning)
    )
