"""Shortens imports under Wine, where each `stat` asks Wine's server.

Installed modules and mcpsup's do not change during a run, so each is looked at only once.
"""

# ruff: noqa: PTH116
# pathlib would be one more import for every process.
import os
import sys
from importlib import _bootstrap_external as files

UNCHANGING = (sys.prefix, os.path.normpath(f"{__file__}/../../../../mcpsup"))
seen = {}


def stat(path):
    if not path.startswith(UNCHANGING):
        return os.stat(path)
    if path not in seen:
        seen[path] = os.stat(path)
    return seen[path]


def get_data(loader, path):
    """`open` would add two calls of `fstat`."""
    file = os.open(path, os.O_RDONLY | os.O_BINARY)
    try:
        return b"".join(iter(lambda: os.read(file, 1 << 18), b""))
    finally:
        os.close(file)


files._path_stat = stat
files.FileLoader.get_data = get_data
