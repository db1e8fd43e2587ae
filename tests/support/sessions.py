"""A client of the sidecar's session, with in-memory servers behind it."""

import contextlib
import itertools

import trio

from mcpsup.observe.streams import Broadcast
from mcpsup.protocol import codec, messages
from mcpsup.sidecar.client_view import View
from mcpsup.sidecar.session import Session
from mcpsup.supervision.caller import Client
from tests.support.memory import META, MODERN, Server, open_memory_gateway

LEGACY = "2025-11-25"


class Peer:
    def __init__(self, revision, capabilities):
        self.revision, self.capabilities = revision, capabilities
        self.heard = []
        self.identity = {"name": "host", "version": "7"}
        self._ids = itertools.count(1)
        self._arrived = trio.Event()

    def take(self, message):
        if message is not None:
            self.heard.append(codec.decode(codec.encode(message)))
            self._arrived.set()

    async def write(self, **message):
        parsed = messages.parse(codec.encode({"jsonrpc": "2.0", **message}))
        self.session.receive(parsed, self.take)

    async def start(self, method, /, **params):
        if self.revision == MODERN:
            envelope = {
                META + "protocolVersion": MODERN,
                META + "clientCapabilities": self.capabilities,
                META + "clientInfo": self.identity,
            }
            params["_meta"] = envelope | params.get("_meta", {})
        id = next(self._ids)
        await self.write(id=id, method=method, params=params)
        return id

    async def expect(self, **members):
        """The first message with these members, waited for and taken out."""
        with trio.fail_after(10_000):
            while True:
                for message in self.heard:
                    if all(message.get(key) == value for key, value in members.items()):
                        self.heard.remove(message)
                        return message
                self._arrived = trio.Event()
                await self._arrived.wait()

    async def request(self, method, /, **params):
        return await self.expect(id=await self.start(method, **params), method=None)

    async def call(self, name, /, **arguments):
        return (await self.request("tools/call", name=name, arguments=arguments))["result"]

    async def greet(self):
        if self.revision == MODERN:
            return (await self.request("server/discover"))["result"]
        reply = await self.request(
            "initialize",
            protocolVersion=self.revision,
            capabilities=self.capabilities,
            clientInfo=self.identity,
        )
        await self.write(method="notifications/initialized")
        return reply["result"]

    def notifications(self, method):
        return [
            one.get("params")
            for one in self.heard
            if one.get("method") == f"notifications/{method}"
        ]


@contextlib.asynccontextmanager
async def connect(servers, revision=LEGACY, *, capabilities=None, only=None, late=0, **top):
    servers = {"a": servers} if isinstance(servers, Server) else servers
    client, peer = Client(), Peer(revision, capabilities or {})
    async with (
        trio.open_nursery() as nursery,
        open_memory_gateway(servers, client, Broadcast(), **top) as gateway,
    ):
        peer.gateway = gateway
        peer.session = Session(View(gateway, only), client, peer.take, nursery)
        await trio.sleep(late)
        peer.greeting = await peer.greet()
        yield peer
        nursery.cancel_scope.cancel()


@contextlib.asynccontextmanager
async def share(server, only=None, **top):
    """Gives a function that connects one more client to the same server."""

    async def join(revision=LEGACY, *, capabilities=None, anonymous=False):
        peer = Peer(revision, capabilities or {})
        peer.gateway = gateway
        peer.session = Session(view, Client(anonymous=anonymous), peer.take, nursery)
        peer.greeting = await peer.greet()
        return peer

    async with (
        trio.open_nursery() as nursery,
        open_memory_gateway({"a": server}, None, Broadcast(), **top) as gateway,
    ):
        view = View(gateway, only)
        await gateway.waits.started()
        yield join
        nursery.cancel_scope.cancel()
