"""Receiving an instance's trace. Its lines stay the bytes that came, digit for digit."""

import contextlib
import re
from collections.abc import Sequence
from typing import Final, Self

import trio

from mcpsup.control.client import Gone, InstanceClient
from mcpsup.control.sockets import Channel
from mcpsup.errors import ConfigError, Error
from mcpsup.platform import local_sockets
from mcpsup.protocol import codec
from mcpsup.protocol.codec import Json
from mcpsup.protocol.framing import LineSplitter

Traced = bytes | Json  # a trace line, or a note

_ITEM: Final = b'{"item":'
_MAX_LINE: Final = 256 * 2**20
_DROPPED: Final = re.compile(rb',"dropped":(\d+)')


class TraceClient:
    def __init__(self, stream: local_sockets.Stream) -> None:
        self.lost = 0  # lines, as the instance has counted them
        self.is_finished = False  # the instance has sent all that it had
        self._stream = stream
        self._splitter = LineSplitter(_MAX_LINE)
        self._early: list[Traced] = []

    @classmethod
    async def open(
        cls,
        handle: InstanceClient,
        servers: Sequence[str],
        *,
        preamble: bool,
        max_bytes: int | None,
    ) -> Self:
        """Returns once the instance is copying messages. Raises ConfigError for an unknown name."""
        gone = Gone(f"the mcpsup with pid {handle.pid} has ended")
        try:
            client = cls(await local_sockets.connect(handle.path))
        except OSError:
            raise gone from None
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(client.close)
            request = {"servers": list(servers), "preamble": preamble, "max_bytes": max_bytes}
            await Channel(client._stream).send({"command": "trace", **request, "notes": True})
            if not (first := await client.receive()):
                raise gone
            client._early = first[1:]
            on_failure.pop_all()
        return client

    async def receive(self) -> list[Traced]:
        """All that has come. It is empty only at the end."""
        batch, self._early = self._early, []
        with contextlib.suppress(trio.BrokenResourceError):
            while not batch and (data := await self._stream.receive_some(2**18)):
                lines = self._splitter.feed(bytes(data))
                read = (self._read(line) for line in lines if isinstance(line, bytes))
                batch = [one for one in read if one is not None]
        return batch

    async def stop(self) -> None:
        """Ask for the end. The lines that are on their way still come."""
        with contextlib.suppress(trio.BrokenResourceError):
            await self._stream.send_eof()

    def close(self) -> None:
        local_sockets.close(self._stream)

    def _read(self, line: bytes) -> Traced | None:
        if line.startswith(_ITEM):
            if dropped := _DROPPED.search(line, 0, line.find(b',"message":')):
                self.lost += int(dropped[1])
            return line[len(_ITEM) : -1]
        reply = codec.decode(line)
        if "error" in reply:
            raise (ConfigError if reply["usage"] else Error)(reply["error"])
        if reply.get("note") == {"event": "finished"}:
            self.is_finished = True
            return None
        return dict(reply["note"]) if "note" in reply else None
