"""The limit on open files. A server takes five or six, and macOS allows 256 unless asked."""

import contextlib
import sys
from typing import Final

_WANTED: Final = 8192
_USUAL: Final = 1024  # on Linux


def raise_limit(if_below: int = _WANTED) -> None:
    """Raise this process's own limit, as far as the system lets it. Windows has none."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < if_below:
            with contextlib.suppress(ValueError, OSError):
                wanted = _WANTED if hard < 0 else min(_WANTED, hard)
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def raise_low_limit() -> None:
    """The same for a library's host, whose limit stays as it is unless it is unusually low."""
    raise_limit(if_below=_USUAL)
