"""The HTTP sidecar on in-memory connections, so that it can run on a virtual clock."""

import contextlib
import itertools
import json

import trio
import trio.testing

from mcpsup.observe.streams import Broadcast
from mcpsup.sidecar.client_view import View
from mcpsup.sidecar.http.app import HttpApp
from mcpsup.sidecar.http.connection import HttpConnection
from mcpsup.sidecar.http.errors import ClientDisconnected
from mcpsup.sidecar.http.guard import AccessGuard
from mcpsup.sidecar.http.listener import _ConnectionServer
from mcpsup.sidecar.http.sessions import HttpSessionStore
from tests.support.memory import META, MODERN, Server, open_memory_gateway


class Exchange:
    """One HTTP/1.0 request, whose response has no chunks and ends with the connection."""

    def __init__(self, stream):
        self.stream, self._unread = stream, b""

    async def begin(self):
        status, *lines = (await self._until(b"\r\n\r\n")).split("\r\n")
        self.status = int(status.split()[1])
        self.headers = dict(line.split(": ", 1) for line in lines)
        return self

    async def event(self):
        """The next event's fields, or None at the end. Keep-alives are skipped."""
        while (text := await self._until(b"\n\n")) == ":":
            pass
        return text and dict(line.split(": ", 1) for line in text.split("\n"))

    async def message(self):
        while (event := await self.event()) and not event["data"]:
            pass
        return event and json.loads(event["data"])

    async def messages(self):
        """All that are still to come, whether as events or as plain JSON."""
        if self.headers.get("content-type") == "application/json":
            return [json.loads(self._unread + b"".join([data async for data in self.stream]))]
        found = []
        while message := await self.message():
            found.append(message)
        return found

    async def cut(self):
        await self.stream.aclose()
        await trio.testing.wait_all_tasks_blocked()

    async def _until(self, mark):
        while mark not in self._unread:
            if not (data := await self.stream.receive_some()):
                return None
            self._unread += data
        text, _, self._unread = self._unread.partition(mark)
        return text.decode()


class Site:
    def __init__(self, gateway, nursery):
        self.gateway, self.nursery = gateway, nursery
        self.restart()

    def restart(self):
        """From now on, requests reach a replica that has the same key and knows no session."""
        guard, sessions = AccessGuard("", True, (), ()), HttpSessionStore(b"key", self.nursery)
        self.app = HttpApp(self.gateway, View(self.gateway), guard, sessions, self.nursery)

    def connect(self, pair=trio.testing.memory_stream_pair):
        async def serve():
            with contextlib.suppress(ClientDisconnected):
                await _ConnectionServer(self.app, None)._serve_requests(HttpConnection(ours), False)
            await ours.aclose()

        ours, theirs = pair()
        self.nursery.start_soon(serve)
        return theirs

    async def send(self, method, path, headers, message=None, **how):
        body = b"" if message is None else json.dumps(message).encode()
        fields = {"accept": "application/json, text/event-stream", "content-length": len(body)}
        fields |= {"content-type": "application/json", **headers}
        lines = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
        stream = self.connect(**how)
        await stream.send_all(f"{method} {path} HTTP/1.0\r\n{lines}\r\n".encode() + body)
        return await Exchange(stream).begin()

    async def modern(self, method, path="/mcp", /, **params):
        headers = {"mcp-protocol-version": MODERN, "mcp-method": method}
        headers |= {"mcp-name": params["name"]} if "name" in params else {}
        params["_meta"] = {META + "protocolVersion": MODERN, META + "clientCapabilities": {}}
        message = {"id": 1, "method": method, "params": params}
        return (await (await self.send("POST", path, headers, message)).messages())[-1]["result"]

    async def join(self, revision="2025-11-25", **capabilities):
        params = {"protocolVersion": revision, "capabilities": capabilities}
        hello = {"id": 0, "method": "initialize", "params": params}
        client = LegacyClient(self, (await self.send("POST", "/mcp", {}, hello)).headers)
        await client.post({"method": "notifications/initialized"})
        return client


class LegacyClient:
    def __init__(self, site, headers):
        self.site, self.headers = site, {"mcp-session-id": headers["mcp-session-id"]}
        self._ids = itertools.count(1)

    async def post(self, message, **how):
        return await self.site.send("POST", "/mcp", self.headers, message, **how)

    async def get(self, last=None):
        headers = self.headers | ({"last-event-id": last} if last else {})
        return await self.site.send("GET", "/mcp", headers)

    async def start(self, **arguments):
        params = {"name": "a__write", "arguments": arguments, "_meta": {"progressToken": "p"}}
        return await self.post({"id": next(self._ids), "method": "tools/call", "params": params})

    async def call(self, **arguments):
        return (await (await self.start(**arguments)).messages())[-1]["result"]

    async def start_and_lose(self, **arguments):
        """Cut a call's connection after its first event, and give that event's id."""
        event = await (exchange := await self.start(**arguments)).event()
        await exchange.cut()
        return event["id"]


@contextlib.asynccontextmanager
async def serving(servers):
    servers = {"a": servers} if isinstance(servers, Server) else servers
    async with (
        trio.open_nursery() as nursery,
        open_memory_gateway(servers, None, Broadcast()) as gateway,
    ):
        await gateway.waits.started()
        with trio.fail_after(100_000):
            yield Site(gateway, nursery)
        nursery.cancel_scope.cancel()
