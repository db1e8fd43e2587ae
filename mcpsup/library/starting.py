"""The `on_start` callback, and the new process that it is given."""

from collections.abc import Callable, Mapping
from typing import Any

from mcpsup.library.callbacks import invoke
from mcpsup.library.values import ToolResult
from mcpsup.protocol import codec
from mcpsup.supervision import send_rules


class NewProcess:
    """A process of a server, or a connection to it, that gets no other call during `on_start`."""

    def __init__(self, process: send_rules.ProcessAtStart) -> None:
        self._process = process
        self.server = process.server
        self.pid = process.pid  # None for a remote server

    async def call_tool(
        self, name: str, arguments: Mapping[str, Any] | None = None, *, check: bool = True
    ) -> ToolResult:
        """Call a tool of this process, by the server's own name for it.

        Raises `Error` if that fails and, unless `check` is false, for an `is_error` result.
        """
        if not isinstance(name, str) or not isinstance(arguments, Mapping | None):
            raise TypeError("call_tool takes a tool's name, and its arguments as a dict")
        codec.check_writable(given := dict(arguments or {}))
        return ToolResult(codec.plain(await self._process.call_tool(name, given, check)))


# Its argument is a `NewProcess` of the module that it was given to: `mcpsup`, `aio` or `sync`.
OnStart = Callable[[Any], object]


def for_the_core(on_start: OnStart | None) -> send_rules.OnStart | None:
    return None if on_start is None else lambda process: invoke(on_start, NewProcess(process))
