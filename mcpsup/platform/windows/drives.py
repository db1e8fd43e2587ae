"""Spelling a network folder by its drive letter.

Resolving a path turns a mapped drive into its share. cmd cannot work in a folder that is named so:
it moves to the Windows folder instead, and takes a server that `npx` runs along.
"""

import ctypes
import string
import sys
from collections.abc import Iterator
from ctypes import wintypes
from pathlib import Path

assert sys.platform == "win32"


def by_letter(folder: str) -> str:
    """The same folder on a drive that is mapped to its share, if there is one."""
    if (path := Path(folder)).drive.startswith("\\"):
        for drive, share in _mapped():
            if path.is_relative_to(root := f"{share}\\"):
                return str(f"{drive}\\" / path.relative_to(root))
    return folder


def _mapped() -> Iterator[tuple[str, str]]:
    """Each connected network drive, with the share or folder that it stands for."""
    connection_of = ctypes.WinDLL("mpr").WNetGetConnectionW
    share = ctypes.create_unicode_buffer(1024)
    for drive in (f"{letter}:" for letter in string.ascii_uppercase):
        if not connection_of(drive, share, ctypes.byref(wintypes.DWORD(len(share)))):
            yield drive, share.value
