"""The record of the times as of which a `uvx` or `npx` entry's packages have worked.

It holds a few, because a time is only a guess at a resolution: the runner may have read the index
from its cache, or have kept older dependencies.
"""

import contextlib
import hashlib
import json
import os
from pathlib import Path
from typing import Final

from mcpsup import storage
from mcpsup.config.model import ServerConfig

_VERSION: Final = 1
_MAX_TIMES: Final = 3
_MAX_SPAN: Final = 90 * 24 * 3600
_MAX_FILES: Final = 500
_YEAR_3000: Final = 32_503_680_000


def file_of(config: ServerConfig) -> Path:
    """Named for what can choose the packages. An entry's name and folder do not."""
    fields = json.dumps([config.command, config.args, dict(config.env)], sort_keys=True)
    name = hashlib.sha256(fields.encode()).hexdigest()[:32]
    return storage.state_folder() / "starts" / f"{name}.json"


def load(config: ServerConfig) -> list[float]:
    """Unix times, that of the last good start first."""
    try:
        times = storage.read(file_of(config), _VERSION).get("times")
    except OSError:
        return []
    if not isinstance(times, list):
        return []
    return [one for one in times if type(one) in (int, float) and 0 < one < _YEAR_3000][:_MAX_TIMES]


def merge(new: list[float], old: list[float]) -> list[float]:
    """The last two, and an early one, which a run of starts from a cache cannot push out."""
    times = list(dict.fromkeys([*new, *old]))
    early = [one for one in times[_MAX_TIMES - 1 :] if times[0] - one < _MAX_SPAN]
    return times[: _MAX_TIMES - 1] + early[-1:]


def save(config: ServerConfig, times: list[float]) -> None:
    """Raises OSError. Of two instances that save at once, either's times will do."""
    if storage.read(path := file_of(config), _VERSION).get("times") == times:
        touch(config)
        return
    storage.write(path, _VERSION, {"times": times})
    storage.prune(path.parent, _VERSION)
    with contextlib.suppress(OSError):
        files = sorted(path.parent.glob("*.json"), key=os.path.getmtime)
        for surplus in files[:-_MAX_FILES]:
            storage.read(surplus, _VERSION)  # raises for a later release's file, which is kept
            surplus.unlink()


def touch(config: ServerConfig) -> None:
    """It is in use, and not to be pruned."""
    with contextlib.suppress(OSError):
        os.utime(file_of(config))
