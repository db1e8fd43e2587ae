"""Following a path through its symbolic links, each of which the sandbox needs too."""

import os
from pathlib import Path
from typing import Final

from msgspec import Struct

_MAX_LINKS: Final = 40  # as in Linux


class Route(Struct, frozen=True):
    """Where a path leads, and the links on the way there."""

    real: Path
    links: dict[Path, str]  # their targets, by their own real places


def follow(path: str | Path) -> Route:
    """The file need not exist."""
    real, links, followed = Path("/"), dict[Path, str](), 0
    left = list(reversed(Path(path).absolute().parts))
    while left:
        part = left.pop()
        step = real.parent if part == ".." else Path("/") if part[0] == "/" else real / part
        try:
            target = os.readlink(step) if followed < _MAX_LINKS else ""  # noqa: PTH115
        except OSError:
            target = ""
        if target:
            links[step], followed = target, followed + 1
            left += reversed(Path(target).parts)
        else:
            real = step
    return Route(real, links)


def is_file(path: Path) -> bool:
    """Unlike `Path.is_file`, it does not raise for a name that is too long or forbidden."""
    return os.path.isfile(path)  # noqa: PTH113
