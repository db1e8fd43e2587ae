"""Distrusting a config's file that a sandboxed server may have written.

In a folder that the server may write, such a file is a read-only mount. Linux drops that mount when
the file is replaced from outside, and an editor's temporary file never has one. Nothing tells who
wrote what is there then. So the file's inode is recorded before the server starts, and while that
record lasts, no mcpsup uses another inode until the user accepts it.
"""

import contextlib
import os
import secrets
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Final

from mcpsup import storage
from mcpsup.errors import ConfigError
from mcpsup.platform import folder_locks

_VERSION: Final = 1


def folder() -> Path:
    """It has a folder of records for each sandbox, which is locked while that runs."""
    return storage.state_folder() / "exposed"


@contextlib.contextmanager
def recorded(files: Iterable[tuple[Path, Path]]) -> Iterator[None]:
    """Run a sandbox within this. With each file comes its mount: itself, or a folder above it."""
    for other in folder().glob("*"):  # left by a SIGKILL
        with contextlib.suppress(OSError), folder_locks.alone(other):
            _settle(other)
    own = folder() / secrets.token_hex(8)
    with folder_locks.use(own):
        try:
            for number, (file, mount) in enumerate(files):
                fields = {"path": str(file), "mount": str(mount), "inode": _inode(mount)}
                storage.write(own / f"{number}.json", _VERSION, fields)
            yield
        finally:
            with contextlib.suppress(OSError):
                _settle(own)


def check(files: Iterable[Path]) -> None:
    """Raises ConfigError for one in doubt. Call it after reading them."""
    for file in files:
        if is_in_doubt(file):
            raise ConfigError(
                f"{file} was replaced while a sandboxed server could write to its folder, so that "
                'server may have changed it. Keeping it outside "sandbox.write" prevents this. '
                f"Read it, and then run: {storage.command('trust', str(file))}"
            )


def is_in_doubt(file: Path) -> bool:
    return bool(_doubts(file))


def accept(file: Path) -> None:
    for record in _doubts(file):
        record.unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            os.utime(file)  # so that a running mcpsup reloads it


def _doubts(file: Path) -> list[Path]:
    try:
        records = _records(folder(), "*/*.json")
    except OSError as error:
        raise ConfigError(f"{folder()} cannot be read: {error}") from None
    # Both are resolved now, since the server may have made a link of the file.
    return [
        record
        for record, fields in records
        if _is_replaced(fields) and os.path.realpath(fields["path"]) == os.path.realpath(file)
    ]


def _settle(ended: Path) -> None:
    """Keep only the records of what was replaced, and without the inode, which may be reused."""
    for record, fields in _records(ended, "*.json"):
        if not _is_replaced(fields):
            record.unlink()
        elif fields["inode"] is not None:
            storage.write(record, _VERSION, fields | {"inode": None})
    ended.rmdir()


def _records(place: Path, pattern: str) -> Iterator[tuple[Path, dict[str, Any]]]:
    try:
        found = [(one, storage.read(one, _VERSION)) for one in place.glob(pattern)]
    except FileNotFoundError:  # a sandbox has just ended
        return _records(place, pattern)
    return (one for one in found if one[1].keys() >= {"path", "mount", "inode"})


def _is_replaced(fields: dict[str, Any]) -> bool:
    return fields["inode"] is None or fields["inode"] != _inode(Path(fields["mount"]))


def _inode(path: Path) -> int | None:
    try:
        return path.lstat().st_ino
    except OSError:
        return None
