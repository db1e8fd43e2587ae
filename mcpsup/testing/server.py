"""An in-memory MCP server for tests, with tools from functions and faults on request."""

import contextlib
import inspect
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any, Final, TypeVar, overload

import attrs
import trio

from mcpsup.config.load import load_config
from mcpsup.config.model import Config, ServerConfig
from mcpsup.errors import ConfigError, NotFound, ServerError
from mcpsup.library.callbacks import invoke
from mcpsup.library.values import ToolResult
from mcpsup.protocol import codec, methods
from mcpsup.protocol.codec import Json
from mcpsup.protocol.messages import INVALID_PARAMS
from mcpsup.protocol.repair import text_block
from mcpsup.protocol.translate import error_result
from mcpsup.testing.responder import Process, Script
from mcpsup.text import quoted, suggestion
from mcpsup.transports.base import Receiver

F = TypeVar("F", bound=Callable[..., Any])

_TYPES: Final[dict[object, str]] = {str: "string", int: "integer", float: "number", bool: "boolean"}
_TYPES.update({getattr(cls, "__name__", ""): name for cls, name in _TYPES.items()})  # as text too
_RESULT_KEYS: Final = {"content", "structuredContent", "isError", "_meta", "resultType"}


class Server(Script):
    """An MCP server of either era. `settings` are its entry's keys, such as `timeout=5`.

    Its tools run on the supervisor's thread. Its faults can be injected from any thread.
    """

    def __init__(self, *, modern: bool = False, **settings: Any) -> None:
        super().__init__(modern=modern)
        self.settings: Json = {"command": "in-memory", **settings}
        self._functions: dict[str, Callable[..., Any]] = {}
        self._fatal: list[str] = []
        self._waiting_faults: list[Callable[[Process], None]] = []
        self._token: trio.lowlevel.TrioToken | None = None

    @overload
    def tool(self, function: F, /) -> F: ...

    @overload
    def tool(self, /, *, read_only: bool = False) -> Callable[[F], F]: ...

    def tool(self, function: F | None = None, /, *, read_only: bool = False) -> Any:
        """A decorator. The function may be async, and what it raises is an `isError` result."""

        def add(function: F) -> F:
            every = inspect.signature(function).parameters.values()
            parameters = [
                one for one in every if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)
            ]
            fields = {one.name: _schema(one.annotation) for one in parameters}
            required = [one.name for one in parameters if one.default is one.empty]
            self._functions[function.__name__] = function
            self.tools[:] = [one for one in self.tools if one["name"] != function.__name__]
            self.tools.append(
                {
                    "name": function.__name__,
                    "description": inspect.getdoc(function) or "",
                    "inputSchema": {"type": "object", "properties": fields, "required": required},
                    "annotations": {"readOnlyHint": read_only},
                }
            )
            for process in self.processes:
                if process.is_alive:
                    self._on_its_thread(process.announce)
            return function

        return add if function is None else add(function)

    def received(self, method: str) -> list[Json]:
        return [message for message in self.journal if message.get("method") == method]

    def calls(self, tool: str) -> list[Json]:
        """The requests for this tool that it has really read."""
        found = [one for one in self.received("tools/call") if one["params"]["name"] == tool]
        if not found:  # or a test that it was never called would pass for a misspelt name
            _check_name(tool, [*self._runnable(), *(one.get("name", "") for one in self.tools)])
        return found

    def kill(self) -> None:
        """It crashes now."""
        self._inject(lambda process: process.exit())

    def freeze(self) -> None:
        """It reads and writes nothing more."""
        self._inject(lambda process: setattr(process, "frozen", True))

    def delay(self, seconds: float) -> None:
        """It answers nothing for that long, and then goes on."""
        self._inject(lambda process: process.delay(seconds))

    def cut(self) -> None:
        """Its connection breaks."""
        self._inject(lambda process: process.cut())

    def tear(self) -> None:
        """It dies halfway through its next answer to a call, with the work done."""
        self._inject(lambda process: setattr(process, "tears", _is_call))

    def pollute(self) -> None:
        """It writes things that are no messages, and answers that nobody asked for."""
        self._inject(lambda process: process.pollute())

    def crash_during(self, tool: str) -> None:
        """It dies once it has run this tool the next time, before it answers."""
        _check_name(tool, self._runnable())
        self._fatal.append(tool)

    @contextlib.asynccontextmanager
    async def __call__(self, config: ServerConfig, receiver: Receiver) -> AsyncIterator[Process]:
        """How the supervisor launches it."""
        self._token = trio.lowlevel.current_trio_token()
        self.processes.append(process := self._new_process(receiver))
        process.first_fault = self._waiting_faults.pop(0) if self._waiting_faults else None
        yield process

    def _on_unknown_name(self, method: str, name: str) -> None:
        """The supervisor has refused a call that may have been meant for this server."""

    def _new_process(self, receiver: Receiver) -> Process:
        return Process(self, receiver)

    async def _call(self, process: Process, params: Json) -> Json:
        if (function := self._functions.get(params["name"])) is None:
            raise ServerError(INVALID_PARAMS, "Unknown tool")
        try:
            value = await invoke(lambda: function(**params.get("arguments", {})))
            return _as_result(value)
        except (ServerError, trio.Cancelled, KeyboardInterrupt, GeneratorExit):
            raise
        except SystemExit as error:
            process.exit(error.code if isinstance(error.code, int) else int(bool(error.code)))
            return {}
        except BaseException as error:  # as pytest's failures are
            return error_result(str(error))
        finally:
            self._crash_if_fatal(process, params["name"])

    def _crash_if_fatal(self, process: Process, tool: str) -> None:
        if tool in self._fatal and process.is_alive:
            self._fatal.remove(tool)
            process.exit()

    def _runnable(self) -> list[str]:
        return list(self._functions)

    def _inject(self, fault: Callable[[Process], None]) -> None:
        def strike() -> None:
            if alive := [process for process in self.processes if process.is_alive]:
                fault(alive[0])  # any other is a standby
            else:
                self._waiting_faults.append(fault)

        self._on_its_thread(strike)

    def _on_its_thread(self, function: Callable[[], None]) -> None:
        is_here = trio.lowlevel.in_trio_run() and trio.lowlevel.current_trio_token() is self._token
        if is_here or not any(process.is_alive for process in self.processes):
            function()
        else:
            trio.from_thread.run_sync(function, trio_token=self._token)


def _as_result(value: Any) -> Json:
    """A whole MCP result is sent as it is, and any other value as text."""
    if isinstance(value, ToolResult):
        value = value.raw
    elif type(value).__name__ == "CallToolResult":  # the official SDK's
        value = value.model_dump(mode="json", by_alias=True, exclude_none=True)
    if _is_result(value):
        return {"content": [], **codec.plain(value)}
    text = value if isinstance(value, str) else codec.as_text(value)
    return {"content": [] if value is None else [text_block(text)]}


def _is_result(value: object) -> bool:
    """Data that merely has a key `content`, as a file or a chat message does, is not one."""
    if not (isinstance(value, dict) and value.keys() <= _RESULT_KEYS):
        return False
    blocks = value.get("content", [] if "structuredContent" in value else None)
    return isinstance(blocks, list) and all(
        isinstance(one, dict) and "type" in one for one in blocks
    )


def _is_call(method: str) -> bool:
    return methods.lookup(method).routed_by is not None


def _check_name(tool: str, known: list[str]) -> None:
    if tool not in known:
        raise NotFound(f"Unknown tool {quoted(tool)}.{suggestion(tool, known)}")


def _schema(annotation: object) -> Json:
    return next(({"type": name} for cls, name in _TYPES.items() if cls == annotation), {})


def config(servers: Mapping[str, Server], **top_level: Any) -> Config:
    """A config of these servers, for any of the three `open_supervisor`s."""
    entries = {name: server.settings for name, server in servers.items()}
    loaded = load_config({"mcpServers": entries, "savedCatalog": False, **top_level})
    problems = [one.problem.message for one in loaded.servers.values() if one.problem]
    if problems or loaded.warnings:
        raise ConfigError("\n".join([*problems, *loaded.warnings]))
    linked = {
        name: attrs.evolve(one, in_memory=servers[name]) for name, one in loaded.servers.items()
    }
    return attrs.evolve(loaded, servers=linked)
