"""Finding the program that a command names, and the remedies for one that will not run."""

import errno
import os
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Final

assert sys.platform != "win32"

NOT_EXECUTABLE: Final = "Run chmod +x on it, if it is a file."
PATH_OF_APPS: Final = "Desktop apps do not see your shell's PATH."

_REMEDIES: Final = {
    errno.ENOENT: "The interpreter on its #! line is missing, or that line ends in CRLF.",
    errno.ENOEXEC: 'Give it a #! line, or name its interpreter as "command".',
    errno.EMFILE: "Raise the limit on open files (ulimit -n). A server takes five.",
    errno.E2BIG: 'Shorten "args" or "env".',
}


def is_path(command: str) -> bool:
    """As opposed to a bare name, which is looked for on PATH."""
    return "/" in command


def as_typed(file_name: str) -> str:
    return file_name


def find(command: str, folder: Path, env: Mapping[str, str]) -> str | None:
    """Its full path, for a process with that folder and environment."""
    if is_path(command):
        return shutil.which(str(folder / os.path.expanduser(command)))  # noqa: PTH111
    entries = (str(folder / entry) for entry in env.get("PATH", os.defpath).split(os.pathsep))
    return shutil.which(command, path=os.pathsep.join(entries))


def remedy(error: OSError) -> str:
    return _REMEDIES.get(error.errno or 0, "")
