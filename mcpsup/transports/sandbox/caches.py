"""Each sandboxed `npx` or `uvx` server's own cache, in the state folder.

A server has a folder there, with a cache in it for each resolution that `restart.fallback` tries.
Only the cache is mounted, so the server cannot change the folders that mcpsup works in.
"""

import contextlib
import hashlib
import json
import os
import shutil
import time
from pathlib import Path
from typing import Final

from mcpsup import storage
from mcpsup.config.model import ServerConfig
from mcpsup.platform import folder_locks

_KEPT_UNUSED: Final = 90 * 24 * 3600


def folder_of(config: ServerConfig) -> Path:
    config = config.unfilled
    network = bool(config.sandbox and config.sandbox.network)
    name = digest([config.name, config.command, config.args, config.cwd, network])
    return Path(os.path.realpath(storage.state_folder() / "sandboxes")) / name


def digest(fields: object) -> str:
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()[:16]


def use(config: ServerConfig, stack: contextlib.ExitStack) -> Path:
    """The cache for this start, which is kept from being deleted while the stack is open."""
    folder, chosen = folder_of(config), Path(config.env.get("npm_config_cache", ""))
    cache = chosen if chosen.parent == folder and chosen.name != ".." else folder / "usual"
    for one in (folder, cache):
        stack.enter_context(folder_locks.use(one))
        os.utime(one)
    for other in folder.parent.iterdir():
        with contextlib.suppress(OSError):
            if time.time() - other.stat().st_mtime > _KEPT_UNUSED:
                with folder_locks.alone(other):
                    shutil.rmtree(other)
    return cache


def variables(cache: Path) -> dict[str, str]:
    """What makes package runners and other programs keep their files in this folder."""
    return {
        "npm_config_cache": str(cache),
        "XDG_CACHE_HOME": str(cache / "xdg"),
        "UV_CACHE_DIR": str(cache / "uv"),
        "UV_TOOL_DIR": str(cache / "uv-tools"),
        "UV_PYTHON_INSTALL_DIR": str(cache / "uv-python"),
    }
