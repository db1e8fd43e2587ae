"""The process that mcpsup itself runs in: its limits and its standard streams."""

import contextlib
import ctypes
import io
import math
import msvcrt
import os
import subprocess
import sys
from collections.abc import Iterator
from ctypes.wintypes import DWORD
from typing import Final

from mcpsup.platform.windows import api, private_output

assert sys.platform == "win32"

_NO_ERROR_DIALOGS: Final = msvcrt.SEM_FAILCRITICALERRORS | msvcrt.SEM_NOOPENFILEERRORBOX
_ESCAPE_SEQUENCES: Final = 4  # ENABLE_VIRTUAL_TERMINAL_PROCESSING


def prepare() -> None:
    """Set the process up for a command. The library leaves its host's process as it is."""
    # Servers inherit this. One that lacks a DLL then exits, and does not wait for a click.
    msvcrt.SetErrorMode(_NO_ERROR_DIALOGS)
    for fd in filter(os.isatty, (1, 2)):
        with contextlib.suppress(OSError):  # NUL passes for a terminal too
            _allow_colours(msvcrt.get_osfhandle(fd))
    if sys.stdout and sys.stdout is sys.__stdout__ and not os.isatty(1):
        # click and rich end quietly when a pipe's reader has gone, if that is how it is reported.
        sys.stdout = io.TextIOWrapper(private_output.writer(1), "utf-8")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a pipe or file would get the ANSI code page
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")


def _allow_colours(console: int) -> None:
    """Outside Windows Terminal, a console would show escape sequences as text."""
    api.GetConsoleMode(console, ctypes.byref(mode := DWORD()))
    api.SetConsoleMode(console, mode.value | _ESCAPE_SEQUENCES)


def descriptor_limit() -> float:
    """Sockets are not descriptors here, and no limit counts them."""
    return math.inf


def open_descriptors() -> int:
    """Those of the C runtime: files and pipes. A count of handles would include idle threads."""
    count = 0
    for fd in range(8192):  # which is all that it can have
        with contextlib.suppress(OSError):
            msvcrt.get_osfhandle(fd)
            count += 1
    return count


@contextlib.contextmanager
def nonblocking_stdio() -> Iterator[None]:
    """Keep stdin for `pipes`, which reads it in a thread.

    While that read waits, so does whoever else touches the handle, such as a DLL as it loads or a
    browser that we start. They find NUL in its place.
    """
    with open(os.devnull, "rb", 0) as nothing:  # noqa: PTH123
        api.SetStdHandle(subprocess.STD_INPUT_HANDLE, msvcrt.get_osfhandle(nothing.fileno()))
        try:
            yield
        finally:
            api.SetStdHandle(subprocess.STD_INPUT_HANDLE, msvcrt.get_osfhandle(0))


def write_stderr(data: bytes) -> None:
    """Write all of `data`, however long that takes, unless stderr has been closed."""
    with contextlib.suppress(OSError):
        private_output.write_all(2, data)
