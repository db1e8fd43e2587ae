"""Finding the program that a command names, and the remedies for one that will not run.

`shutil.which` will not do: it looks in our current folder first, takes PATHEXT from our environment
and not the server's, and may find the shell script `npx` that lies beside `npx.cmd`.
"""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Final

from mcpsup.platform.windows.command_line import Unpassable

assert sys.platform == "win32"

NOT_EXECUTABLE: Final = (
    'Windows runs only .exe, .com, .cmd and .bat files. Give its interpreter as "command", '
    'such as python or node, and the file in "args".'
)
PATH_OF_APPS: Final = "An app sees a change to PATH only after it has been restarted."

# PATHEXT may list more, such as .js, which only a shell knows how to open.
_RUNNABLE: Final = (".com", ".exe", ".bat", ".cmd")
_WRONG_KIND: Final = "It is not a program for this Windows. Install the build for this machine."
_BLOCKED: Final = "Check its permissions, and whether an antivirus or a policy blocks it."
_REMEDIES: Final = {
    5: _BLOCKED,
    193: _WRONG_KIND,
    206: 'Shorten "args".',
    216: _WRONG_KIND,
    225: _BLOCKED,
    267: 'Correct "cwd", which must be shorter than 260 characters.',
    740: "It asks to run as administrator, which a server cannot.",
    1260: _BLOCKED,
}


def is_path(command: str) -> bool:
    """As opposed to a bare name, which is looked for on PATH."""
    return any(one in command for one in "\\/:")


def as_typed(file_name: str) -> str:
    """The command that runs a file on PATH."""
    name = file_name.lower()
    return name.rpartition(".")[0] if name.endswith(_RUNNABLE) else name


def find(command: str, folder: Path, env: Mapping[str, str]) -> str | None:
    """Its full path, for a process with that folder and environment."""
    command = command.strip('"')  # as Explorer's "Copy as path" gives it
    listed = env.get("PATHEXT", "").lower().split(";")
    endings = [one for one in listed if one in _RUNNABLE] or list(_RUNNABLE)
    if command.lower().endswith(_RUNNABLE):
        endings.insert(0, "")
    if is_path(command):
        places = [folder / os.path.expanduser(command)]  # noqa: PTH111
    else:
        # An empty entry, as after a last semicolon, does not mean the current folder.
        entries = (entry.strip().strip('"') for entry in env.get("PATH", "").split(";"))
        places = [folder / entry / command for entry in entries if entry]
    candidates = (f"{place}{ending}" for place in places for ending in endings)
    return next((os.path.normpath(one) for one in candidates if os.path.isfile(one)), None)  # noqa: PTH113


def remedy(error: OSError) -> str:
    if isinstance(error, Unpassable):
        return error.remedy
    return _REMEDIES.get(error.winerror or 0, "")
