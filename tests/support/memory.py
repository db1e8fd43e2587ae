"""Servers that live in memory, so that the real supervisor can run on a virtual clock."""

import contextlib
import itertools
import math

import trio

from mcpsup import Failure, ServerError, Supervisor, load_config
from mcpsup.embed.callbacks import Answerer
from mcpsup.protocol import codec, messages
from mcpsup.supervision.clients import Client
from mcpsup.supervision.root import open_gateway
from mcpsup.supervision.streams import Broadcast

MODERN = "2026-07-28"
META = "io.modelcontextprotocol/"
SILENCE = object()


def tool(name, **hints):
    return {"name": name, "inputSchema": {"type": "object"}, "annotations": hints}


def text(value):
    return {"content": [{"type": "text", "text": str(value)}]}


async def ignore(process, request):
    return SILENCE


def refuse(code, message="no", data=None):
    async def handler(process, request):
        raise ServerError(code, message, data)

    return handler


def answer(result):
    async def handler(process, request):
        return result

    return handler


class Server:
    """A script and a journal, shared by all the processes of one server.

    `on[method]` replaces the handling of a method. Every tool takes these arguments: `sleep`
    (beside other calls), `block` (without reading), `ticks` (progress, once a second) and `crash`
    (that many processes die on reading the call).
    """

    def __init__(self, *, modern=False, tools=None, on=None, **settings):
        self.modern = modern
        self.settings = {"command": "in-memory", **settings}
        self.on = on or {}
        self.capabilities = {"tools": {"listChanged": True}, "prompts": {}, "resources": {}}
        self.instructions = None
        self.tools = tools or [
            tool("read", readOnlyHint=True),
            tool("write"),
            tool("put", idempotentHint=True),
        ]
        self.prompts, self.resources, self.templates = [{"name": "greet"}], [], []
        self.ttl = 60_000
        self.start_delay = 0
        self.failing_starts = 0
        self.processes = []
        self.journal = []

    @property
    def process(self):
        return self.processes[-1]

    @property
    def start_times(self):
        return [process.started for process in self.processes]

    @property
    def alive(self):
        return [process.pid for process in self.processes if process.is_alive]

    def received(self, method):
        return [message for message in self.journal if message.get("method") == method]

    def calls(self, name):
        return [one for one in self.received("tools/call") if one["params"]["name"] == name]


class Process:
    """One generation of a `Server`. It is also the transport to itself."""

    backlog = size = 0
    stray_stdout = ()

    def __init__(self, server, receiver):
        self.server, self.receiver = server, receiver
        self.pid = len(server.processes) + 1
        self.started = trio.current_time()
        self.stopped_gently = None
        self.frozen = False
        self.deaf = False  # reads its input, and does nothing about it
        self.listeners, self.watched = {}, {}
        self._input, self._unread = trio.open_memory_channel(math.inf)
        self._sent = self._read = 0
        self._ended = trio.Event()
        self._failure = None
        self._questions = {}
        self._ids = itertools.count(1)

    def redact(self, text):
        return text

    def send(self, message):
        self._input.send_nowait(codec.decode(codec.encode(message)))
        self._sent += 1
        return self._sent

    def was_read(self, receipt):
        return receipt <= self._read

    def withdraw(self, receipt):
        return False

    def accept_tools(self, tools):
        return tools

    async def memory(self):
        return self.size

    def stop(self, *, gently):
        self.stopped_gently = gently
        self._end(Failure(cause="it was stopped"))

    async def run(self):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._serve, nursery)
            await self._ended.wait()
            nursery.cancel_scope.cancel()
        return self._failure

    @property
    def is_alive(self):
        return not self._ended.is_set()

    def exit(self, status=1):
        cause = f"it exited with status {status}"
        self._end(Failure(cause=cause, exit_status=status, stderr=("last words",)))

    def write(self, **message):
        if not self.frozen and not self._ended.is_set():
            self.receiver.on_message(messages.parse(codec.encode({"jsonrpc": "2.0", **message})))

    def announce(self, what="tools"):
        method = f"notifications/{what}/list_changed"
        if not self.server.modern:
            self.write(method=method)
        for id, wanted in self.listeners.items():
            if wanted.get(f"{what}ListChanged"):
                self.write(method=method, params={"_meta": {META + "subscriptionId": id}})

    def touch(self, uri):
        listeners = [one.get("resourceSubscriptions", []) for one in self.listeners.values()]
        if self.watched.get(uri) or any(uri in uris for uris in listeners):
            self.write(method="notifications/resources/updated", params={"uri": uri})
            return True
        return False

    async def ask(self, method, params=None):
        """Send a request to the client, and return the whole response."""
        id = next(self._ids)
        self._questions[id], responses = trio.open_memory_channel(1)
        self.write(id=id, method=method, params=params or {})
        return await responses.receive()

    def _end(self, failure):
        self._failure = self._failure or failure
        self._ended.set()

    async def _serve(self, nursery):
        await trio.sleep(self.server.start_delay)
        if self.server.failing_starts:
            self.server.failing_starts -= 1
            self.exit()
        async for message in self._unread:
            if self.frozen or self._ended.is_set():
                return
            self._read += 1
            self.server.journal.append({"pid": self.pid, "time": trio.current_time(), **message})
            arguments = message.get("params", {}).get("arguments", {})
            if arguments.get("crash", 0) >= len(self.server.received("tools/call")) > 0:
                self.exit()
            elif "method" not in message:
                with contextlib.suppress(KeyError):
                    self._questions.pop(message["id"]).send_nowait(message)
            elif message["method"] == "notifications/cancelled":
                self.listeners.pop(message["params"]["requestId"], None)
            elif "id" in message and not self.deaf:
                await trio.sleep(arguments.get("block", 0))
                nursery.start_soon(self._answer, message)

    async def _answer(self, request):
        handler = self.server.on.get(request["method"], Process.usual)
        try:
            result = await handler(self, request)
        except ServerError as error:
            self.write(**messages.refusal(request["id"], error))
            return
        if result is not SILENCE:
            if self.server.modern and isinstance(result, dict):
                result = {"resultType": "complete", **result}
            self.write(id=request["id"], result=result)

    async def usual(self, request):
        server, params = self.server, request["params"]
        if server.modern != (META + "protocolVersion" in params.get("_meta", {})):
            raise ServerError(-32022 if server.modern else -32601, "wrong era")
        hints = {"ttlMs": server.ttl, "cacheScope": "private"} if server.modern else {}
        identity = {"name": "memory", "version": str(self.pid)}
        about = {"capabilities": server.capabilities, "instructions": server.instructions}
        match request["method"]:
            case "tools/call":
                return await self._work(params)
            case "resources/subscribe" | "resources/unsubscribe":
                self.watched[params["uri"]] = request["method"] == "resources/subscribe"
                return {}
            case "subscriptions/listen":
                self.listeners[request["id"]] = params["notifications"]
                meta = {META + "subscriptionId": request["id"]}
                acknowledged = {"_meta": meta, "notifications": params["notifications"]}
                self.write(method="notifications/subscriptions/acknowledged", params=acknowledged)
                return SILENCE
        message = {"role": "user", "content": {"type": "text", "text": params.get("name")}}
        results = {
            "initialize": {
                "protocolVersion": params.get("protocolVersion"),
                "serverInfo": identity,
                **about,
            },
            "server/discover": {
                "supportedVersions": [MODERN],
                "_meta": {META + "serverInfo": identity},
                **about,
            },
            "ping": {},
            "logging/setLevel": {},
            "completion/complete": {"completion": {"values": [str(params.get("ref"))]}},
            "tools/list": {"tools": server.tools, **hints},
            "prompts/list": {"prompts": server.prompts, **hints},
            "resources/list": {"resources": server.resources, **hints},
            "resources/templates/list": {"resourceTemplates": server.templates, **hints},
            "resources/read": {"contents": [{"uri": params.get("uri"), "text": "data"}], **hints},
            "prompts/get": {"messages": [message]},
        }
        if request["method"] not in results:
            raise ServerError(-32601, "Method not found")
        return results[request["method"]]

    async def _work(self, params):
        arguments = params.get("arguments", {})
        await trio.sleep(arguments.get("sleep", 0))
        for tick in range(arguments.get("ticks", 0)):
            await trio.sleep(1)
            progress = {"progressToken": params["_meta"]["progressToken"], "progress": tick}
            self.write(method="notifications/progress", params=progress)
        return text(params["name"])


def config_of(entries, **top):
    entries = {name: {"command": "in-memory", **entry} for name, entry in entries.items()}
    return load_config({"mcpServers": entries, "savedCatalog": False, **top})


@contextlib.asynccontextmanager
async def open_memory_gateway(servers, client, broadcast, **top):
    @contextlib.asynccontextmanager
    async def launch(config, receiver):
        server = servers[config.name]
        server.processes.append(Process(server, receiver))
        yield server.process

    config = config_of({name: server.settings for name, server in servers.items()}, **top)
    assert not config.warnings
    launch.login_stamp = lambda config: None
    launcher = contextlib.nullcontext(launch)
    async with open_gateway(config, client, broadcast, None, lambda: launcher) as gateway:
        yield gateway


@contextlib.asynccontextmanager
async def supervise(servers, *, wait=True, on_elicit=None, on_sample=None, **top):
    """A supervisor of one `Server`, named "a", or a dict of them. `sup.seen` lists its events."""
    servers = {"a": servers} if isinstance(servers, Server) else servers
    broadcast, seen = Broadcast(), []
    publish = broadcast.publish
    broadcast.publish = lambda event: (seen.append(event), publish(event))
    answerer = Answerer(on_elicit, on_sample, broadcast)
    client = Client(answerer, answerer.notify)
    client.introduce(answerer.capabilities)
    async with open_memory_gateway(servers, client, broadcast, **top) as gateway:
        if wait:
            await gateway.started()
        sup = Supervisor(gateway, client)
        sup.rewrite = lambda entries, **more: sup.reload(config_of(entries, **top | more))
        sup.seen = lambda kind: [event for event in seen if isinstance(event, kind)]
        yield sup


async def outcome(call):
    """A call's result or its exception, whichever it comes to."""
    try:
        return await call
    except Exception as error:
        return error


async def together(*calls, apart=0):
    """The outcomes of calls that overlap, begun in this order."""
    outcomes = [None] * len(calls)

    async def run(index, call):
        outcomes[index] = await outcome(call)

    async with trio.open_nursery() as nursery:
        for index, call in enumerate(calls):
            nursery.start_soon(run, index, call)
            await trio.sleep(apart or 1e-6)
    return outcomes


async def after(seconds, action):
    await trio.sleep(seconds)
    action()


async def names(sup, **options):
    return [one.name for one in await sup.list_tools(**options)]


def asking(method):
    """A tool that asks once, in its server's own way, and says what it was told."""

    async def handler(process, request):
        params = request["params"]
        if not process.server.modern:
            response = await process.ask(method, {"message": "Who?"})
            if "error" in response:
                raise ServerError(response["error"]["code"], response["error"]["message"])
            return text(response["result"])
        if params.get("requestState") == "asked":
            return text(params["inputResponses"]["who"])
        requests = {"who": {"method": method, "params": {"message": "Who?"}}}
        return {"resultType": "input_required", "inputRequests": requests, "requestState": "asked"}

    return {"tools/call": handler}
