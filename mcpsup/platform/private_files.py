"""Making files and folders that only our own account can read."""

import io
import os
import sys
from pathlib import Path

if sys.platform == "win32":
    from mcpsup.platform.windows import files
else:
    from mcpsup.platform.posix import files


def make_folder(folder: Path) -> None:
    """Make it and its missing parents. Those that exist stay as they are."""
    if not folder.is_dir():
        if folder.parent != folder:  # or else it is a drive that is missing
            make_folder(folder.parent)
        files.make_private_folder(folder)


def replace(path: Path, data: bytes, *, keep_mode: bool = False, is_public: bool = False) -> None:
    """Write a file atomically, so that no reader and no crash finds a part of it.

    With `keep_mode`, a file that exists keeps its permissions and, if we may set it, its owner.
    With `is_public`, a new one gets the permissions of any ordinary file.
    """
    old = path if keep_mode and path.exists() else None
    make_folder(path.parent)
    scratch = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        with os.fdopen(files.create(scratch, like=old, is_public=is_public), "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        files.when_free(lambda: scratch.replace(path))
    finally:
        if os.path.lexists(scratch):
            scratch.unlink()


def move_if_free(path: Path, target: Path) -> None:
    """Nothing happens while a reader keeps either file in its place, as one can on Windows."""
    try:
        path.replace(target)
    except OSError as error:
        if not files.is_in_use(error):
            raise


def create(path: Path) -> int:
    """The descriptor of a new file, for writing. Raises FileExistsError."""
    return files.create(path, like=None, is_public=False)


def read(path: Path) -> bytes:
    """Read a file that another process may be replacing."""
    return files.when_free(path.read_bytes)


def open_to_append(path: Path) -> io.FileIO:
    """Open a file for unbuffered appending and reading, and make it if it is missing."""
    make_folder(path.parent)
    return io.FileIO(path, "a+", opener=lambda name, flags: files.open_to_append(path))
