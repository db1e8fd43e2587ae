"""mcpsup keeps MCP servers running.

`__all__` is the whole public library. `mcpsup.aio` and `mcpsup.sync` have it for asyncio and for
threads, `mcpsup.adapters` fits it to agent frameworks, and `mcpsup.testing` has servers for tests.
Every other submodule is private.
"""

import importlib.util
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mcpsup.exports import *  # noqa: F403
    from mcpsup.exports import __all__ as __all__
else:

    def __getattr__(name: str) -> object:
        """The library is imported on first use, since most commands need only a part of it."""
        if name in ("adapters", "aio", "sync", "testing"):
            return importlib.import_module(f"mcpsup.{name}")
        if name.isidentifier() and not importlib.util.find_spec(f"mcpsup.{name}"):
            exports = importlib.import_module("mcpsup.exports")
            for key in ["__all__", *exports.__all__]:
                globals().setdefault(key, getattr(exports, key))
        if name not in globals():
            raise AttributeError(f"module 'mcpsup' has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return __getattr__("__all__")
