"""The advice for a command that is not on PATH."""

import contextlib
import os
from typing import Final

from mcpsup.platform import programs
from mcpsup.text import quoted

# These are spelt right, so a similar name on PATH is not what was meant.
_LAUNCHERS: Final = ("npx", "uvx", "node", "npm", "uv", "docker", "podman", "pipx", "bunx", "deno")


def advice(program: str, search_path: str) -> str:
    install = "Install it, or give its full path."
    if program not in _LAUNCHERS and (meant := _one_typo_away(program, search_path)):
        return f"Did you mean {quoted(meant)}? If not, install it, or give its full path."
    is_in_terminal = any(map(os.isatty, range(3)))
    return install if is_in_terminal else f"{programs.PATH_OF_APPS} {install}"


def _one_typo_away(program: str, search_path: str) -> str | None:
    from rapidfuzz.distance import OSA  # slow to import, and seldom needed

    names = list(_LAUNCHERS)
    for folder in search_path.split(os.pathsep):
        with contextlib.suppress(OSError):
            names += sorted(map(programs.as_typed, os.listdir(folder)))  # noqa: PTH208
    typed = program.lower()
    near = (name for name in names if OSA.distance(typed, name, score_cutoff=1) <= 1)
    return next((name for name in near if name != program), None) if len(program) > 2 else None
