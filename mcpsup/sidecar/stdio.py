"""Serving one client on our own stdin and stdout."""

from collections.abc import Callable
from typing import Any, Final

import trio

from mcpsup.nurseries import open_plain_nursery
from mcpsup.platform import own_process, pipes
from mcpsup.protocol import codec, messages
from mcpsup.protocol.codec import Json
from mcpsup.protocol.framing import LineSplitter
from mcpsup.routing.gateway import OpenGateway
from mcpsup.sidecar.client_view import View
from mcpsup.sidecar.session import Session
from mcpsup.supervision.caller import Client

# Past either, the client has stopped reading: its requests wait and notifications are dropped.
MAX_UNSENT_BYTES: Final = 64 * 2**20
MAX_UNSENT_MESSAGES: Final = 20_000
# How long open requests may go on after the end of input, and then unsent output.
_LAST_ANSWERS: Final = 2
_LAST_OUTPUT: Final = 1


class StdioPeer:
    """Reads a client's messages from one file descriptor, and writes ours to another."""

    def __init__(self, input: int, output: int) -> None:
        self._input = input
        self.writer = pipes.PipeWriter(output)
        self._drained = trio.Event()

    @property
    def congested(self) -> bool:
        unsent = self.writer.accepted - self.writer.written
        return unsent > MAX_UNSENT_BYTES or self.writer.backlog > MAX_UNSENT_MESSAGES

    def send(self, message: Json | list[Json] | None) -> None:
        if not message or ("id" not in message and "method" in message and self.congested):
            return
        self.writer.write(codec.encode_line(message))

    async def read(self, session: Session, limit: int, answer: Callable[[Any], None]) -> None:
        splitter, chunk = LineSplitter(limit), b"."
        while chunk:
            chunk = await pipes.read_chunk(self._input)
            for number, text in enumerate(splitter.feed(chunk) if chunk else splitter.finish()):
                if number:  # so that a flood starves no other client, and loses no line
                    await trio.lowlevel.cancel_shielded_checkpoint()
                if self.congested and not await self._drains_before_hangup():
                    return
                session.receive_any(messages.parse(text), answer)

    async def _drains_before_hangup(self) -> bool:
        """A client that has closed its end, and goes on not reading, has left."""
        while self.writer.backlog:
            written, has_hung_up = self.writer.written, pipes.has_hung_up(self._input)
            with trio.move_on_after(_LAST_OUTPUT):
                await self.drained()
            if has_hung_up and self.writer.written == written:
                return False
        return True

    async def write(self, ended: trio.CancelScope) -> None:
        await self.writer.run(lambda: self._drained.set())
        ended.cancel()

    async def drained(self) -> None:
        while self.writer.backlog:
            self._drained = trio.Event()
            await self._drained.wait()


async def serve_stdio(
    open_gateway: OpenGateway, stop: trio.CancelScope, server: str | None = None
) -> None:
    """Serve until the client leaves or `stop` is cancelled. With `server`, only that one."""
    client = Client()
    with own_process.nonblocking_stdio():
        stdio = StdioPeer(0, 1)
        async with open_plain_nursery() as nursery:
            nursery.start_soon(stdio.write, stop)
            async with open_gateway(client) as gateway:
                session = Session(View(gateway, server), client, stdio.send, nursery)
                with stop:
                    await stdio.read(session, gateway.servers.config.max_request_size, stdio.send)
                    with trio.move_on_after(_LAST_ANSWERS):
                        await session.drained()
                session.end_listens()
            with trio.move_on_after(_LAST_OUTPUT):
                await session.drained()
                await stdio.drained()
            nursery.cancel_scope.cancel()
