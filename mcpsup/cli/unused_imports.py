"""Keeping what our libraries import, and a service never uses, out of its memory."""

import importlib
import sys
from types import ModuleType
from typing import Any


class _DeferredAsyncio(ModuleType):
    """Loads asyncio at its first use. `importlib.util.LazyLoader` would do so at each `import`."""

    def __getattr__(self, name: str) -> Any:
        if sys.modules.get("asyncio") is self:
            del sys.modules["asyncio"]
        return getattr(importlib.import_module("asyncio"), name)

    def current_task(self, *loop: Any) -> Any:
        """`logging` asks this for each record, which is no use of asyncio."""
        if sys.modules.get("asyncio") is self:
            raise RuntimeError("no running event loop")
        return self.__getattr__("current_task")(*loop)


def leave_out_unused() -> None:
    """For a process that is all ours, never for a host's. It saves some megabytes."""
    # structlog and httpx import these if they can. A service never draws anything, runs no
    # greenlet, and never speaks HTTP/2, whose h2 comes with Hypercorn.
    for unused in ("rich", "greenlet", "h2"):
        sys.modules.setdefault(unused, None)  # type: ignore[arg-type]
    sys.modules.setdefault("asyncio", _DeferredAsyncio("asyncio"))  # for structlog's async methods
