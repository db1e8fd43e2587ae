"""Keeping what our libraries import, and a service never uses, out of its memory.

That saves some megabytes. It is for a process that is all ours, never for a host's.
"""

import contextlib
import importlib
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any


def leave_out_unused() -> None:
    # structlog and httpx import these if they can. A service never draws anything, runs no
    # greenlet, and never speaks HTTP/2, whose h2 comes with Hypercorn.
    for unused in ("rich", "greenlet", "h2"):
        sys.modules.setdefault(unused, None)  # type: ignore[arg-type]


@contextlib.contextmanager
def asyncio_deferred() -> Iterator[None]:
    """What imports asyncio in this block gets a stand-in, which loads it at its first use."""
    sys.modules.setdefault("asyncio", stand_in := _DeferredAsyncio("asyncio"))
    try:
        yield
    finally:
        stand_in.step_aside()


class _DeferredAsyncio(ModuleType):
    """`importlib.util.LazyLoader` would not do, since an `import` counts as a use there."""

    def step_aside(self) -> None:
        if sys.modules.get("asyncio") is self:
            del sys.modules["asyncio"]

    def __getattr__(self, name: str) -> Any:
        self.step_aside()
        return getattr(importlib.import_module("asyncio"), name)

    def current_task(self, *loop: Any) -> Any:
        """`logging` asks this for each record, which is no use of asyncio."""
        if sys.modules.get("asyncio") is self:
            raise RuntimeError("no running event loop")
        return self.__getattr__("current_task")(*loop)
