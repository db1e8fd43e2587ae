"""Finding out when a runner installed the packages that a server is running from.

A start from the runner's cache says nothing about the releases that came after the installation:
npx keeps a package's dependencies for good, and uv keeps the index's pages for some minutes.
"""

import contextlib
import os
import time
from pathlib import Path
from typing import Final

from mcpsup.config.model import ServerConfig
from mcpsup.platform.search_paths import search_paths
from mcpsup.transports.local import environment

_PLAUSIBLE: Final = 1.5e9  # reproducible images give their files a time around 1970
_ONE_INSTALL: Final = 60


def install_times(config: ServerConfig, pid: int) -> list[float]:
    """The latest first, or none if they cannot be told. Both runners put the packages on PATH."""
    given = environment.for_server(config, os.environ).get("PATH", "").split(os.pathsep)
    for entry in search_paths(pid):
        with contextlib.suppress(OSError, ValueError):
            if entry not in given and (times := _times_of(Path(entry).parent)):
                return [one for one in times if _PLAUSIBLE < one <= time.time()]
    return []


def _times_of(folder: Path) -> list[float]:
    if (folder / "pyvenv.cfg").is_file():
        places = (*folder.glob("lib/*/site-packages"), folder / "Lib/site-packages")
        return [max(one.stat().st_mtime for place in places for one in place.glob("*.dist-info"))]
    if folder.parent.parent.name != "_npx":
        return []
    # npx updates the package in place, and its dependencies stay as old as the first installation.
    # It may rewrite its lock files without installing anything, so those tell nothing.
    times = [one.stat().st_mtime for one in (*folder.glob("[!.@]*"), *folder.glob("@*/*"))]
    latest, first = max(times), min(times)
    return [latest, first] if latest - first > _ONE_INSTALL else [latest]
