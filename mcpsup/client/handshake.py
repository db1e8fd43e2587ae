"""Opening a connection in whichever era its server speaks, beginning with the one that is wanted.

Silence after `server/discover` proves nothing, since the server may be slow. So once the server has
read it and had a moment, `initialize` follows, and the first good answer to either decides.
"""

from typing import Any, Final

import attrs
import trio

from mcpsup.client.connection import Connection
from mcpsup.client.exchange import BadReply, Exchange
from mcpsup.errors import ServerError
from mcpsup.protocol import capabilities, codec, messages, revisions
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


class Handshake:
    """One attempt to open a connection. With `detect`, the other era follows a refusal."""

    def __init__(self, connection: Connection, *, detect: bool, is_fixed: bool = False) -> None:
        """With `is_fixed`, no other legacy revision is asked for either."""
        self._connection = connection
        self._detect = detect
        self._is_fixed = is_fixed
        self._done, self._answers = trio.open_memory_channel[Exchange](len(revisions.SUPPORTED))
        self._tried: set[str] = set()
        self._insisted = False
        self._open: list[Exchange] = []

    def begin(self, revision: str) -> Exchange:
        if revision == MODERN:
            return self._send(MODERN, "server/discover", {})
        params = {
            "protocolVersion": revision,
            "capabilities": capabilities.for_era(self._connection.offered, modern=False),
            "clientInfo": self._connection.identity,
        }
        return self._send(revision, "initialize", params)

    async def conclude(self) -> ServerInfo:
        refusals, needs_auth = dict[str, str](), False
        while self._open:
            answered = None
            if self._detect and self._tried == {MODERN}:
                answered = await self._answer_in_good_time(self._open[0])
                if answered is None:
                    self.begin(LEGACY[0])
            answered = answered or await self._answers.receive()
            self._open.remove(answered)
            if server_info := self._accept(answered):
                return server_info
            refusals.setdefault(answered.method, str(answered.error or "no revision in common"))
            needs_auth |= getattr(answered.error, "kind", None) == "needs_auth"
            if revision := self._next_to_try(answered):
                self.begin(revision)
        said = "; ".join(f"{method}: {refusal}" for method, refusal in refusals.items())
        raise HandshakeFailed(said, needs_auth=needs_auth)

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

    def _next_to_try(self, refused: Exchange) -> str | None:
        named = _supported(refused)
        if refused.method != "initialize":
            if MODERN in named and not self._insisted:
                self._insisted = True  # it refuses our revision and offers it: one more try
                return MODERN
            return LEGACY[0] if self._detect and self._tried == {MODERN} else None
        if not named and getattr(refused.error, "code", None) == messages.INVALID_PARAMS:
            named = list(LEGACY)  # it may be only the revision that it refuses
        others = [] if self._is_fixed else [one for one in LEGACY if one in named]
        return next(
            (one for one in others + [MODERN] * self._detect if one not in self._tried), None
        )

    def _accept(self, answered: Exchange) -> ServerInfo | None:
        try:
            result = codec.plain(answered.result)
        except ValueError as error:
            answered.error = BadReply(str(error))
        if answered.error is not None:
            return None
        if answered.method == "initialize":
            revision, identity = str(result.get("protocolVersion")), result.get("serverInfo")
            self._connection.modern = False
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
