"""Keeping what our libraries import, and a service never uses, out of its memory."""

import importlib
import sys
from types import ModuleType
from typing import Any


class _OnFirstUse(ModuleType):
    """Stands in for a module. `importlib.util.LazyLoader` would load it at each `import`."""

    def __getattr__(self, name: str) -> Any:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(importlib.import_module(self.__name__), name)


def leave_out_unused() -> None:
    """For a process that is all ours, never for a host's. It saves some megabytes."""
    # structlog and httpx import these if they can. A service never draws anything, runs no
    # greenlet, and never speaks HTTP/2, whose h2 comes with Hypercorn.
    for unused in ("rich", "greenlet", "h2"):
        sys.modules.setdefault(unused, None)  # type: ignore[arg-type]
    sys.modules.setdefault("asyncio", _OnFirstUse("asyncio"))  # for structlog's async methods
