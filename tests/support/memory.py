"""Servers that live in memory, so that the real supervisor can run on a virtual clock."""

import contextlib

import trio

from mcpsup import ServerError, Supervisor, load_config, testing
from mcpsup.library.callbacks import CallbackRunner
from mcpsup.observe.streams import Broadcast
from mcpsup.routing.gateway import open_gateway
from mcpsup.supervision.caller import Client
from mcpsup.testing.responder import SILENCE
from mcpsup.testing.responder import Process as PlainProcess

MODERN = "2026-07-28"
META = "io.modelcontextprotocol/"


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


class Server(testing.Server):
    """`on[method]` replaces the handling of a method.

    Every tool takes these arguments: `sleep` (beside other calls), `block` (without reading),
    `ticks` (progress, once a second) and `crash` (that many processes die on reading the call).
    """

    def __init__(self, *, tools=None, on=None, **settings):
        super().__init__(**settings)
        self.on, self.prompts = on or {}, [{"name": "greet"}]
        self.tools = tools or [
            tool("read", readOnlyHint=True),
            tool("write"),
            tool("put", idempotentHint=True),
        ]

    @property
    def process(self):
        return self.processes[-1]

    @property
    def start_times(self):
        return [process.started for process in self.processes]

    @property
    def alive(self):
        return [process.pid for process in self.processes if process.is_alive]

    def _new_process(self, receiver):
        return Process(self, receiver)

    async def _call(self, process, params):
        arguments = params.get("arguments", {})
        await trio.sleep(arguments.get("sleep", 0))
        for tick in range(arguments.get("ticks", 0)):
            await trio.sleep(1)
            progress = {"progressToken": params["_meta"]["progressToken"], "progress": tick}
            process.write(method="notifications/progress", params=progress)
        return text(params["name"])


class Process(PlainProcess):
    deaf = False  # reads its input, and does nothing about it

    def __init__(self, server, receiver):
        super().__init__(server, receiver)
        self.pid = self.number

    async def _take(self, message, nursery):
        arguments = message.get("params", {}).get("arguments") or {}
        if "crash" in arguments and arguments["crash"] >= len(self.server.received("tools/call")):
            self.exit()
        elif not (self.deaf and "method" in message and "id" in message):
            if "method" in message and "id" in message:
                await trio.sleep(arguments.get("block", 0))
            await super()._take(message, nursery)


def config_of(servers, entries, **top):
    for name, entry in entries.items():
        servers[name].settings = {"command": "in-memory", **entry}
    entries = {name: servers[name].settings for name in entries}
    config = load_config({"mcpServers": entries, "savedCatalog": False, **top})
    assert not config.warnings
    return config


def open_memory_gateway(servers, client, broadcast, **top):
    entries = {name: server.settings for name, server in servers.items()}

    def launch(config, receiver):  # by name, for those that are added later too
        return servers[config.name](config, receiver)

    launch.login_stamp = launch.obstacle = lambda config: None
    launcher = contextlib.nullcontext(launch)
    return open_gateway(
        config_of(servers, entries, **top), client, broadcast, None, lambda: launcher
    )


@contextlib.asynccontextmanager
async def supervise(servers, *, wait=True, on_elicit=None, on_sample=None, **top):
    """A supervisor of one `Server`, named "a", or a dict of them. `sup.seen` lists its events."""
    servers = {"a": servers} if isinstance(servers, Server) else servers
    broadcast, seen = Broadcast(), []
    publish, broadcast.has_debug_readers = broadcast.publish, True
    broadcast.publish = lambda event: (seen.append(event), publish(event))
    runner = CallbackRunner(on_elicit, on_sample, broadcast)
    client = Client(runner, runner.notify)
    client.introduce(runner.capabilities)
    async with open_memory_gateway(servers, client, broadcast, **top) as gateway:
        if wait:
            await gateway.waits.started()
        sup = Supervisor(gateway, client)
        sup.rewrite = lambda entries, **more: sup.reload(config_of(servers, entries, **top | more))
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


class Numbered(Server):
    """Its tools answer with the number of their process."""

    async def _call(self, process, params):
        await super()._call(process, params)
        return text(process.pid)

    def pids_of(self, method):
        return [one["pid"] for one in self.journal if one.get("method") == method]


async def pid_of(sup, name="a__write", /, **arguments):
    return int((await sup.call_tool(name, arguments)).content[0]["text"])
