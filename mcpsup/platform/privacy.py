"""Explaining macOS's privacy rules, which keep an app and all that it starts out of some folders.

They refuse with EPERM, where a file's own permissions refuse with EACCES.
"""

import contextlib
import errno
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Final

_IN_HOME: Final = (
    "Documents",
    "Desktop",
    "Downloads",
    "Library/Mobile Documents",
    "Library/CloudStorage",
)
_REFUSAL: Final = re.compile(r"\bEPERM\b|operation not permitted", re.IGNORECASE)


def advice_for_error(error: OSError, *paths: str | Path) -> str:
    """What to do if the rules may have caused this error at one of the paths. Else empty."""
    if error.errno != errno.EPERM:
        return ""
    return _advice(os.path.realpath(path) for path in paths)


def advice_for_path(path: Path) -> str:
    """The same for a path that seems to be missing."""
    try:
        with contextlib.suppress(ValueError):  # a NUL
            path.stat()
    except OSError as error:
        return advice_for_error(error, path)
    return ""


def advice_for_output(lines: Iterable[str], *paths: str) -> str:
    """The same for a program that has failed. `paths` are those that it was sure to use."""
    refusals = list(filter(_REFUSAL.search, lines))
    return _advice([*refusals, *paths]) if refusals else ""


def _advice(texts: Iterable[str]) -> str:
    if sys.platform != "darwin":
        return ""
    home, text = os.path.expanduser("~"), "\n".join(texts)  # noqa: PTH111 - it never raises
    guarded = {f"~/{name}": f"{home}/{name}" for name in _IN_HOME} | {"/Volumes": "/Volumes"}
    for shown, folder in guarded.items():
        if re.search(rf"{re.escape(folder)}(?![\w.-])", text):
            return (
                f"macOS may be keeping the app that started mcpsup out of {shown}. Allow it under "
                "System Settings > Privacy & Security > Files & Folders, or move the files."
            )
    return ""
