"""How an in-memory server reads and answers messages."""

import abc
import itertools
import math
from collections.abc import Awaitable, Callable
from typing import Any, Final

import trio

from mcpsup.chaos.faults import JUNK
from mcpsup.errors import ServerError
from mcpsup.protocol import codec, messages, revisions
from mcpsup.protocol.codec import Json
from mcpsup.protocol.repair import text_block
from mcpsup.transports.base import Failure, Receiver

SILENCE: Final = object()  # a handler's result for no answer at all


class Script(abc.ABC):
    """What all the processes of one server share: what they offer, and what they have read."""

    _keeps_journal = True

    def __init__(self, *, modern: bool) -> None:
        self.modern = modern
        self.instructions: str | None = None
        # As MCP lists them.
        self.tools: list[Json] = []
        self.prompts: list[Json] = []
        self.resources: list[Json] = []
        self.resource_templates: list[Json] = []
        self.start_delay: float = 0
        self.failing_starts = 0
        self.journal: list[Json] = []  # every message that it has read, with `pid` and `time`

        # What mcpsup's own tests script beyond that.
        self.capabilities: Json = {"tools": {"listChanged": True}, "prompts": {}, "resources": {}}
        self.on: dict[str, Callable[[Process, Json], Awaitable[Any]]] = {}
        self.ttl = 60_000
        self.processes: list[Process] = []

    @abc.abstractmethod
    async def _call(self, process: "Process", params: Json) -> Json:
        """Run a tool."""


class Process:
    """Stands for one process of a server, and for the transport to it."""

    backlog = 0
    marker = None
    stray_stdout = ()
    has_session = True

    def __init__(self, server: Script, receiver: Receiver) -> None:
        self.server, self.receiver = server, receiver
        self.number = len(server.processes) + 1
        self.pid: int | None = None  # nobody must take it for something to signal
        self.started = trio.current_time()
        self.size = 0
        self.first_fault: Callable[[Process], None] | None = None
        self.stopped_gently: bool | None = None
        self.frozen = False
        self.tears: Callable[[str], bool] | None = None  # takes the method that it is answering
        self.listeners: dict[Any, Json] = {}
        self.watched: dict[str, bool] = {}
        self._input, self._unread = trio.open_memory_channel[Json](math.inf)
        self._sent = self._read = 0
        self._taken_back: set[int] = set()
        self._paused_until = 0.0
        self._ended = trio.Event()
        self._failure = Failure(cause="")
        self._questions: dict[int, trio.MemorySendChannel[Json]] = {}
        self._ids = itertools.count(1)

    # As a transport.

    def redact(self, text: str) -> str:
        return text

    def send(self, message: Json) -> int:
        self._input.send_nowait(codec.decode(codec.encode(message)))
        self._sent += 1
        return self._sent

    def was_read(self, receipt: int) -> bool:
        return receipt <= self._read

    def withdraw(self, receipt: int) -> bool:
        return False

    def take_back(self, receipt: int) -> bool:
        if is_unread := not self.was_read(receipt):
            self._taken_back.add(receipt)
        return is_unread

    def accept_tools(self, tools: dict[str, Json]) -> dict[str, Json]:
        return tools

    async def memory(self) -> int:
        return self.size

    def stop(self, *, gently: bool) -> None:
        self.stopped_gently = gently
        self._end(Failure(cause="it was stopped"))

    async def run(self) -> Failure:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._serve, nursery)
            await self._ended.wait()
            nursery.cancel_scope.cancel()
        return self._failure

    # As a server.

    @property
    def is_alive(self) -> bool:
        return not self._ended.is_set()

    def exit(self, status: int = 1) -> None:
        cause = f"it exited with status {status}"
        self._end(Failure(cause=cause, exit_status=status, stderr=("last words",)))

    def cut(self) -> None:
        self._end(Failure(cause="it closed its stdout"))

    def delay(self, seconds: float) -> None:
        self._paused_until = trio.current_time() + seconds

    def pollute(self) -> None:
        for line in JUNK if not self.frozen else ():
            message = messages.parse(line)
            if isinstance(message, list) or not self.receiver.on_message(message):
                self.receiver.on_output("stdout", ascii(line[:100]))

    def write(self, **message: Any) -> None:
        if not self.frozen and self.is_alive:
            self._deliver(message)

    def announce(self, what: str = "tools") -> None:
        method = f"notifications/{what}/list_changed"
        if not self.server.modern:
            self.write(method=method)
        for id, wanted in list(self.listeners.items()):
            if wanted.get(f"{what}ListChanged"):
                self.write(method=method, params={"_meta": {revisions.SUBSCRIPTION_ID: id}})

    def touch(self, uri: str) -> bool:
        """Announce that a resource has changed, if anyone has subscribed."""
        listened = (one.get("resourceSubscriptions", []) for one in self.listeners.values())
        if is_watched := self.watched.get(uri) or any(uri in uris for uris in listened):
            self.write(method="notifications/resources/updated", params={"uri": uri})
        return is_watched

    async def ask(self, method: str, params: Json | None = None) -> Json:
        """Send a request to the client, and return the whole response."""
        id = next(self._ids)
        self._questions[id], responses = trio.open_memory_channel[Json](1)
        self.write(id=id, method=method, params=params or {})
        return await responses.receive()

    async def usual(self, request: Json) -> Any:
        """The result of a request that no handler of the script's takes."""
        method, params = request["method"], request["params"]
        if self.server.modern != (revisions.PROTOCOL_VERSION in params.get("_meta", {})):
            code = (
                revisions.UNSUPPORTED_VERSION if self.server.modern else messages.METHOD_NOT_FOUND
            )
            raise ServerError(code, "wrong era")
        if method == "tools/call":
            return await self.server._call(self, params)
        if method in ("resources/subscribe", "resources/unsubscribe"):
            self.watched[params["uri"]] = method == "resources/subscribe"
            return {}
        if method == "subscriptions/listen":
            self.listeners[request["id"]] = params["notifications"]
            meta = {revisions.SUBSCRIPTION_ID: request["id"]}
            agreed = {"_meta": meta, "notifications": params["notifications"]}
            self.write(method="notifications/subscriptions/acknowledged", params=agreed)
            return SILENCE
        if (result := self._plain_results(params).get(method)) is None:
            raise ServerError(messages.METHOD_NOT_FOUND, "Method not found")
        return result

    def _plain_results(self, params: Json) -> dict[str, Json]:
        server = self.server
        hints = {"ttlMs": server.ttl, "cacheScope": "private"} if server.modern else {}
        identity = {"name": "memory", "version": str(self.number)}
        about = {"capabilities": server.capabilities, "instructions": server.instructions}
        revision, meta = params.get("protocolVersion"), {revisions.SERVER_INFO: identity}
        return {
            "initialize": {"protocolVersion": revision, "serverInfo": identity, **about},
            "server/discover": {"supportedVersions": [revisions.MODERN], "_meta": meta, **about},
            "ping": {},
            "logging/setLevel": {},
            "completion/complete": {"completion": {"values": [str(params.get("ref"))]}},
            "tools/list": {"tools": server.tools, **hints},
            "prompts/list": {"prompts": server.prompts, **hints},
            "resources/list": {"resources": server.resources, **hints},
            "resources/templates/list": {"resourceTemplates": server.resource_templates, **hints},
            "resources/read": {"contents": [{"uri": params.get("uri"), "text": "data"}], **hints},
            "prompts/get": {
                "messages": [{"role": "user", "content": text_block(params.get("name", ""))}]
            },
        }

    def _deliver(self, message: Json) -> None:
        parsed = messages.parse(codec.encode({"jsonrpc": "2.0", **message}), from_server=True)
        assert not isinstance(parsed, list)
        self.receiver.on_message(parsed)

    def _end(self, failure: Failure) -> None:
        if self.is_alive:
            self._failure = failure
            self._ended.set()

    async def _serve(self, nursery: trio.Nursery) -> None:
        await trio.sleep(self.server.start_delay)
        if self.first_fault is not None:
            self.first_fault(self)
        if self.server.failing_starts:
            self.server.failing_starts -= 1
            self.exit()
        async for message in self._unread:
            await self._wait_out_delay()
            if self.frozen or not self.is_alive:
                return
            self._read += 1
            if self._read in self._taken_back:
                continue
            if self.server._keeps_journal:
                read = {"pid": self.number, "time": trio.current_time(), **message}
                self.server.journal.append(read)
            await self._take(message, nursery)

    async def _take(self, message: Json, nursery: trio.Nursery) -> None:
        if "method" not in message:
            if (waiting := self._questions.pop(message["id"], None)) is not None:
                waiting.send_nowait(message)
        elif message["method"] == "notifications/cancelled":
            self.listeners.pop(message["params"]["requestId"], None)
        elif "id" in message:
            nursery.start_soon(self._answer, message)

    async def _answer(self, request: Json) -> None:
        handler = self.server.on.get(request["method"], type(self).usual)
        try:
            if (result := await handler(self, request)) is SILENCE:
                return
            is_marked = self.server.modern and isinstance(result, dict)
            answer = {"result": {"resultType": "complete", **result} if is_marked else result}
        except ServerError as error:
            answer = messages.refusal(request["id"], error)
        await self._wait_out_delay()
        if self.tears and self.tears(request["method"]) and not self.frozen:
            self.exit()
        self.write(**answer | {"id": request["id"]})

    async def _wait_out_delay(self) -> None:
        while self._paused_until > trio.current_time():
            await trio.sleep_until(self._paused_until)
