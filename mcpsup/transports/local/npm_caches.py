"""Separate caches for npx, in a folder `_mcpsup` within npm's own.

npx resolves only the package that it is asked for. A broken dependency that it has installed stays,
whatever `before` says and after a fix is out. So another resolution needs another cache. The user's
is left alone, since other programs may be running from it.
"""

import contextlib
import os
import secrets
import shutil
import time
from collections.abc import Collection
from pathlib import Path
from typing import Final

from mcpsup.config.model import ServerConfig
from mcpsup.platform import folder_locks, spelling
from mcpsup.transports.local import environment, runner_settings

_KEPT_UNUSED: Final = 30 * 24 * 3600
_TRASH: Final = "trash-"


def use(
    config: ServerConfig, name: str, *, afresh: bool
) -> tuple[dict[str, str], contextlib.ExitStack]:
    """The variables that make npx use the cache of that name, and a lock that keeps it there.

    With `afresh`, npx installs anew, unless a process is running from this cache.
    """
    folder = _root(config) / name
    if afresh:
        _delete(folder / "_npx", folder)
    lock = contextlib.ExitStack()
    with contextlib.suppress(OSError):  # if npx cannot use the folder either, it will say why
        lock = folder_locks.use(folder)
        os.utime(folder)
    given = runner_settings.npm_variables(environment.for_server(config, os.environ), "cache")
    return dict.fromkeys([*given, "npm_config_cache"], str(folder)), lock


def prune(config: ServerConfig, prefix: str, keep: Collection[str]) -> None:
    """Delete the caches whose names have that prefix, and any that has long been unused."""
    with contextlib.suppress(OSError):
        for folder in list(_root(config).iterdir()):
            is_old = time.time() - folder.stat().st_mtime > _KEPT_UNUSED
            if folder.name not in keep and (is_old or folder.name.startswith((prefix, _TRASH))):
                _delete(folder, folder)


def _root(config: ServerConfig) -> Path:
    if config.sandbox:
        from mcpsup.transports.sandbox import caches

        return caches.folder_of(config)
    cache = runner_settings.npm_setting(config, "cache") or "~/.npm"
    return runner_settings.as_path(config, cache).absolute() / "_mcpsup"


def _delete(target: Path, cache: Path) -> None:
    """It is moved away first, so that an interruption leaves no half of an installation."""
    trash = cache.with_name(_TRASH + secrets.token_hex(8))
    with contextlib.suppress(OSError), folder_locks.alone(cache):
        target.rename(trash)
    shutil.rmtree(spelling.without_length_limit(trash), ignore_errors=True)
