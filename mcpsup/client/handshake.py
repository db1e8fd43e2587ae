"""Finding out which era a server speaks, and opening the connection in it.

`server/discover` goes first. Silence after it proves nothing, since the server may be slow. So once
the server has read the probe and had a moment, `initialize` follows while the probe stays pending,
and the first good answer to either decides.
"""

from typing import Any, Final

import attrs
import trio

from mcpsup.client.connection import Connection
from mcpsup.client.exchange import BadReply, Exchange
from mcpsup.errors import ServerError
from mcpsup.protocol import codec, revisions
from mcpsup.protocol.codec import Json, as_object
from mcpsup.protocol.revisions import KINDS, LEGACY, MODERN, TOOLS, Kind

_PATIENCE: Final = 0.5
_POLL: Final = 0.1
_MAX_NAMED: Final = 100  # revisions


class HandshakeFailed(Exception):
    """The server refused every way of opening a connection."""

    def __init__(self, message: str, *, needs_auth: bool) -> None:
        super().__init__(message)
        self.needs_auth = needs_auth


@attrs.frozen
class ServerInfo:
    """What a server says of itself."""

    revision: str
    identity: Json
    capabilities: Json
    instructions: str

    @property
    def kinds(self) -> list[Kind]:
        """What to list. A server that declares nothing at all usually has tools."""
        return [kind for kind in KINDS if self.offers(kind.capability)] or [TOOLS]

    @property
    def logs_per_request(self) -> bool:
        return self.revision == MODERN

    def offers(self, capability: str) -> bool:
        return self.capabilities.get(capability) not in (None, False)

    def feature(self, capability: str, name: str) -> bool:
        return bool(as_object(self.capabilities.get(capability)).get(name))


@attrs.define
class VersionNegotiator:
    """Opens one server's connections, and remembers its era from one to the next."""

    protocol: str
    _legacy_first: bool = False
    _opening: Exchange | None = None  # the first request of a handshake that has not succeeded

    async def negotiate(self, connection: Connection, capabilities: Json) -> ServerInfo:
        connection.offered = capabilities
        handshake = _Handshake(connection)
        auto = self.protocol == "auto"
        if self.protocol == "legacy" or (auto and self._legacy_first):
            self._opening = handshake.initialize(LEGACY[0])
        else:
            self._opening = handshake.discover()
        server_info = await handshake.conclude(detect=auto)
        connection.subscriptions.can_log = server_info.offers("logging")
        self._opening, self._legacy_first = None, not connection.modern
        return server_info

    def reconsider(self, connection: Connection) -> bool:
        """After a connection has ended: whether it was our probe that the server choked on.

        If it read the first request and never got through the handshake, the other era goes first
        next time.
        """
        opening, self._opening = self._opening, None
        if opening is None or self.protocol != "auto" or not connection.was_read(opening):
            return False
        self._legacy_first = not self._legacy_first
        return self._legacy_first


class _Handshake:
    """One attempt to open a connection, in whichever era its server speaks."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._done, self._answers = trio.open_memory_channel[Exchange](len(revisions.SUPPORTED))
        self._tried: set[str] = set()
        self._insisted = False
        self._open: list[Exchange] = []

    def discover(self) -> Exchange:
        return self._send(MODERN, "server/discover", {})

    def initialize(self, revision: str) -> Exchange:
        params = {
            "protocolVersion": revision,
            "capabilities": self._connection.offered,
            "clientInfo": revisions.IDENTITY,
        }
        return self._send(revision, "initialize", params)

    async def conclude(self, *, detect: bool) -> ServerInfo:
        refusals, needs_auth = [], False
        while self._open:
            answered = None
            if detect and self._tried == {MODERN}:
                answered = await self._answer_in_good_time(self._open[0])
                if answered is None:
                    self.initialize(LEGACY[0])
            answered = answered or await self._answers.receive()
            self._open.remove(answered)
            if server_info := self._accept(answered):
                return server_info
            refusals.append(f"{answered.method}: {answered.error or 'no revision in common'}")
            needs_auth |= getattr(answered.error, "kind", None) == "needs_auth"
            self._try_another(answered, detect=detect)
        raise HandshakeFailed("; ".join(refusals[-2:]), needs_auth=needs_auth)

    def _send(self, revision: str, method: str, params: Json) -> Exchange:
        exchange = Exchange(method, params, self._done.send_nowait, relays_input=True)
        self._connection.start(exchange, modern=revision == MODERN)
        self._tried.add(revision)
        self._open.append(exchange)
        return exchange

    async def _answer_in_good_time(self, probe: Exchange) -> Exchange | None:
        """Patience starts to run only once the server has read the probe."""
        while True:
            read = self._connection.was_read(probe)
            with trio.move_on_after(_PATIENCE if read else _POLL):
                return await self._answers.receive()
            if read:
                return None

    def _try_another(self, refused: Exchange, *, detect: bool) -> None:
        if refused.method == "initialize":
            named = _supported(refused)
            if older := [one for one in LEGACY if one in named and one not in self._tried]:
                self.initialize(older[0])
            elif detect and MODERN not in self._tried:
                self.discover()
        elif MODERN in _supported(refused) and not self._insisted:
            self._insisted = True  # it refuses our revision and offers it: one more try
            self.discover()
        elif detect and LEGACY[0] not in self._tried:
            self.initialize(LEGACY[0])

    def _accept(self, answered: Exchange) -> ServerInfo | None:
        try:
            result = codec.plain(answered.result)
        except ValueError as error:
            answered.error = BadReply(str(error))
        if answered.error is not None:
            return None
        if answered.method == "initialize":
            revision, identity = str(result.get("protocolVersion")), result.get("serverInfo")
            self._connection.notify("notifications/initialized")
        elif MODERN in _supported(answered):
            meta = as_object(result.get("_meta"))
            revision, identity = MODERN, meta.get(revisions.SERVER_INFO, result.get("serverInfo"))
            self._connection.modern = True
        else:
            return None
        for exchange in self._open:
            self._connection.abandon(exchange)
        instructions = result.get("instructions")
        return ServerInfo(
            revision,
            as_object(identity),
            as_object(result.get("capabilities")),
            instructions if isinstance(instructions, str) else "",
        )


def _supported(answered: Exchange) -> list[Any]:
    """The revisions that an answer or a refusal names."""
    if isinstance(answered.error, ServerError):
        named = as_object(answered.error.data).get("supported")
    else:
        named = answered.result.get("supportedVersions")
    return [codec.as_scalar(one) for one in codec.as_list(named, _MAX_NAMED)]
