"""Running a Node script that is named by its path, such as `npx`, on the Node that it came with.

Such a script begins with `#!/usr/bin/env node`. A desktop app's PATH often has no `node`, or has an
old one first, which is why the user gave the whole path. On Windows `npx.cmd` finds its own Node,
but the package that it starts does not.
"""

import contextlib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Final

from mcpsup.config.model import ServerConfig
from mcpsup.platform import programs, variables
from mcpsup.text import printable

_SHEBANG: Final = re.compile(rb"#! ?/usr/bin/env +(-S +)?node\s")
_VERSION: Final = re.compile(rb"#define NODE_(?:MAJOR|MINOR)_VERSION (\d+)")
_SYSTEM_FOLDERS: Final = ("/usr/bin", "/bin")  # which would hide many other programs too


def environment(config: ServerConfig, executable: str, env: Mapping[str, str]) -> dict[str, str]:
    """`env`, with the script's folder first on PATH if it needs that.

    A `node` on a PATH that the config itself gives is the user's choice, and is kept.
    """
    if rivals := _rivals(config, executable, env):
        own, found = rivals
        has_own_path = "PATH" in map(variables.normal_name, config.env)
        is_chosen = has_own_path or str(own.parent) in _SYSTEM_FOLDERS
        if found is None or not (is_chosen or _is_as_new(found, own)):
            return {**env, "PATH": f"{own.parent}{os.pathsep}{env.get('PATH', os.defpath)}"}
    return dict(env)


def advice(config: ServerConfig, executable: str, env: Mapping[str, str]) -> str:
    """What to try if a script has failed on another Node than its own, which may be older."""
    own, found = _rivals(config, executable, environment(config, executable, env)) or (None, None)
    if own is None or found is None or _is_as_new(found, own):
        return ""
    return printable(
        f"It ran on {found}, not on the node beside it. If that is too old, "
        f'put {own.parent} first in the PATH of "env".'
    )


def _rivals(
    config: ServerConfig, executable: str, env: Mapping[str, str]
) -> tuple[Path, Path | None] | None:
    """The `node` beside a Node script and the one on PATH, if they differ."""
    beside, folder = str(Path(executable).parent / "node"), Path(config.cwd)
    if not programs.is_path(config.command) or not (own := programs.find(beside, folder, env)):
        return None
    with contextlib.suppress(OSError), Path(executable).open("rb") as script:
        if _SHEBANG.match(script.read(64)) or executable.lower().endswith(".cmd"):
            found = programs.find("node", folder, env)
            if found is None or not Path(own).samefile(found):
                return Path(own), Path(found) if found else None
    return None


def _is_as_new(node: Path, other: Path) -> bool:
    return bool(version := _version(node)) and version >= _version(other)


def _version(node: Path) -> list[int]:
    """From the header that is installed with it, which saves running it. Empty if there is none."""
    with contextlib.suppress(OSError):
        header = node.resolve().parent.parent / "include" / "node" / "node_version.h"
        return [int(number) for number in _VERSION.findall(header.read_bytes())]
    return []
