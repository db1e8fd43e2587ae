"""Writing trace lines to a file that `replay` reads."""

import contextlib
import itertools
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Final

import trio

from mcpsup.errors import ConfigError, Error
from mcpsup.platform import private_output
from mcpsup.text import printable

VERSION: Final = 1

# JSON allows these in a string, but they can drive a terminal or end a line for some readers.
_UNPRINTABLE: Final = re.compile(r"[\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


class RecordingFile:
    """An owner-only file that gets whole lines, without a buffer. Raises ConfigError.

    A file of that name that is not empty is renamed to `earlier`, unless it is to be overwritten.
    """

    def __init__(self, path: Path, *, overwrite: bool = False) -> None:
        self.path = path
        self.earlier: Path | None = None
        self.count = 0  # of lines
        self.is_stdout = private_output.is_stdout(path)
        try:
            if path.is_file() and not self.is_stdout:
                path = Path(os.path.realpath(path))
                self._make_way(path, overwrite=overwrite)
            self._file = private_output.open_output(path)
        except OSError as error:
            advice = "Name a file in a folder that exists, and that you may write to."
            raise ConfigError(f"{self._trouble(error)} {advice}") from None

    async def write(self, lines: Sequence[bytes]) -> None:
        """Raises Error. A thread writes, so that a slow disk holds up nothing else."""
        if not lines:
            return
        if not self.count:
            lines = [b'{"version":%d,%b' % (VERSION, lines[0][1:]), *lines[1:]]
        self.count += len(lines)
        try:
            await trio.to_thread.run_sync(
                lambda: private_output.write_all(self._file.fileno(), as_text(lines)),
                abandon_on_cancel=True,
            )
        except OSError as error:
            raise Error(f"{self._trouble(error)} The recording is incomplete.") from None

    def close(self) -> None:
        self._file.close()

    def _make_way(self, path: Path, *, overwrite: bool) -> None:
        """A new file is made, so that whoever has the old one open cannot read the lines."""
        if not os.access(path, os.W_OK):
            raise PermissionError(0, "Permission denied")
        if not path.stat().st_size:
            if not private_output.is_private(path):
                with contextlib.suppress(OSError):  # then it is made private in its place
                    path.unlink()
        elif overwrite:
            path.unlink()
        else:
            names = (Path(f"{path}.{number}") for number in itertools.count(1))
            self.earlier = path.rename(next(one for one in names if not os.path.lexists(one)))

    def _trouble(self, error: OSError) -> str:
        return f"{printable(str(self.path))} cannot be written: {error.strerror}."


def as_text(lines: Sequence[bytes]) -> bytes:
    """JSON lines that are safe to print, each with its line break."""
    data = b"\n".join([*lines, b""])
    if data.isascii() and 0x7F not in data:
        return data
    return _UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", data.decode()).encode()
