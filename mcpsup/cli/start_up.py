"""Keeping the garbage collector's share of a command's start small."""

import gc
from typing import Final

_USUAL: Final = gc.get_threshold()


def collect_only_young() -> None:
    """That finds the second copy which attrs leaves of each class, a megabyte in all."""
    gc.set_threshold(_USUAL[0], 10**6)


def collect_as_usual() -> None:
    gc.freeze()  # what has been imported stays for good, so no collection need look at it
    gc.set_threshold(*_USUAL)
