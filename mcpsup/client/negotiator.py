"""Choosing the era in which a server is opened, and remembering which eras it speaks.

A server of both eras is not the same in both. Only on a legacy connection do the common SDKs keep a
session's state, ask in the middle of a call and log unasked. So the client's era is tried first.
"""

import contextlib

import attrs

from mcpsup.client.connection import Connection
from mcpsup.client.exchange import Exchange
from mcpsup.client.handshake import Handshake, HandshakeFailed, ServerInfo
from mcpsup.config.model import ServerConfig
from mcpsup.errors import ServerError
from mcpsup.protocol import capabilities, messages
from mcpsup.protocol.codec import Json
from mcpsup.protocol.revisions import LEGACY, MODERN, Era, era_of


@attrs.frozen
class ClientProfile:
    """What a server is told of its client in the handshake."""

    identity: Json
    capabilities: Json
    revision: str | None  # None for a client of both eras, as the library is
    is_shared: bool = False  # clients of the other era may come too


@attrs.define
class VersionNegotiator:
    """Opens one server's connections, and keeps what it learns from one to the next."""

    protocol: str
    # Whether each request stands alone, so that the first does not decide the era of the rest.
    _is_http: bool
    era: Era | None = None  # of the latest handshake
    _refused: Era | None = None  # the era that it does not speak
    _has_modern: bool = False  # it has shown that it speaks the modern era
    _is_probed: bool = False
    _chokes: int = 0
    _opening: Exchange | None = None  # the first request of a handshake that has not succeeded
    _probe: Exchange | None = None

    @classmethod
    def of(cls, config: ServerConfig) -> "VersionNegotiator":
        return cls(config.protocol, config.url.startswith("http") and config.type != "sse")

    def may_speak(self, era: Era) -> bool:
        """Whether a connection in that era is worth trying."""
        is_likely = era == "legacy" or self._has_modern
        return self.protocol == "auto" and era != self._refused and is_likely

    def would_differ(self, old: ClientProfile, new: ClientProfile) -> bool:
        """Whether the server would get another handshake for `new` than it got for `old`."""
        return (old.identity, old.capabilities, self._first(old)) != (
            new.identity,
            new.capabilities,
            self._first(new),
        )

    def forget_era(self) -> None:
        """The server is about to be opened for other clients."""
        self.era = None

    async def negotiate(self, connection: Connection, profile: ClientProfile) -> ServerInfo:
        connection.offered, connection.identity = profile.capabilities, profile.identity
        is_auto, wanted = self.protocol == "auto", self._first(profile)
        seeks_both = is_auto and profile.is_shared and wanted != MODERN and not self._is_probed
        first = MODERN if seeks_both and self._is_http and not self._refused else wanted
        handshake = Handshake(connection, detect=is_auto, is_fixed=self.protocol in LEGACY)
        self._opening = opening = handshake.begin(first)
        server_info = await handshake.conclude()
        self._note_success(connection, opening)
        if first != wanted and connection.modern:
            handshake = Handshake(connection, detect=False)
            opening = handshake.begin(wanted)
            with contextlib.suppress(HandshakeFailed):
                server_info = await handshake.conclude()
            self._note_success(connection, opening)
        elif seeks_both and self._refused is None and not self._is_http:
            self._probe = Exchange("server/discover", {}, self._on_probe_answer, relays_input=True)
            connection.start(self._probe, modern=True)
        self._is_probed |= seeks_both
        connection.subscriptions.can_log = server_info.offers("logging")
        connection.takes_task_param = not connection.modern and capabilities.runs_tasks(
            server_info.capabilities, modern=False
        )
        return server_info

    def reconsider(self, connection: Connection) -> bool:
        """After a connection has ended: whether it was our `server/discover` that ended it.

        Some old servers exit on that. If one keeps dying on the first request of an era that it has
        read, the other era goes first. One death may be chance, and must not change a known era.
        """
        probe, opening, self._probe, self._opening = self._probe, self._opening, None, None
        if probe is not None:
            self._is_probed = connection.was_read(probe)
            return self._is_probed
        if opening is None or self.protocol != "auto" or not connection.was_read(opening):
            return False
        self._chokes += 1
        is_probe = _era_of(opening) == "modern" and not self._has_modern
        if is_probe or self._chokes > 1:
            self._refused, self._chokes = _era_of(opening), 0
        return is_probe

    def _first(self, profile: ClientProfile) -> str:
        """The revision to ask for."""
        if self.protocol not in ("auto", "legacy", "modern"):
            return self.protocol
        wanted = profile.revision or (MODERN if self._is_http else LEGACY[0])
        era = era_of(wanted) if self.protocol == "auto" else self.protocol
        if era == self._refused:
            era = "legacy" if era == "modern" else "modern"
        return MODERN if era == "modern" else wanted if wanted in LEGACY else LEGACY[0]

    def _note_success(self, connection: Connection, opening: Exchange) -> None:
        self.era = "modern" if connection.modern else "legacy"
        self._opening, self._chokes = None, 0
        self._has_modern |= connection.modern
        if self._refused == self.era:
            self._refused = None
        # An `initialize` that got no answer at all may have met a passing fault of the network.
        is_sure = self.era == "legacy" or isinstance(opening.error, ServerError)
        if _era_of(opening) != self.era and is_sure:
            self._refused = _era_of(opening)

    def _on_probe_answer(self, probe: Exchange) -> None:
        """The Python SDK calls it an invalid request on a legacy connection, and not unknown."""
        error, self._probe = probe.error, None
        is_known = isinstance(error, ServerError) and error.code == messages.INVALID_REQUEST
        self._has_modern |= is_known or "supportedVersions" in probe.result


def _era_of(opening: Exchange) -> Era:
    return "legacy" if opening.method == "initialize" else "modern"
