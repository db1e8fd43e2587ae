"""Choosing the era in which a server is opened, and remembering which eras it speaks.

A server of both eras is not the same in both. Only on a legacy connection do the common SDKs keep a
session's state, ask in the middle of a call and log unasked. So the client's era is tried first.

A server for clients of either era gets `server/discover` and then `initialize`. One that takes both
speaks both. Some let the first request decide, and only a new process shows whether they do.
"""

import contextlib
from typing import Final

import attrs
import trio
from msgspec import Struct

from mcpsup.client.connection import Connection
from mcpsup.client.exchange import Exchange
from mcpsup.client.handshake import Handshake, HandshakeFailed, ServerInfo
from mcpsup.config.model import ServerConfig
from mcpsup.errors import ServerError
from mcpsup.protocol import capabilities
from mcpsup.protocol.codec import Json
from mcpsup.protocol.revisions import LEGACY, MODERN, UNSUPPORTED_VERSION, Era, era_of

_SECOND_OPENING_WAIT: Final = 2


class ClientProfile(Struct, frozen=True):
    """What a server is told of its client in the handshake."""

    identity: Json
    capabilities: Json
    revision: str | None  # None for a client of both eras, as the library is


@attrs.define
class VersionNegotiator:
    """Opens one server's connections, and keeps what it learns from one to the next."""

    protocol: str
    _is_remote: bool
    # Whether each request stands alone, so that the first does not decide the era of the rest.
    _is_http: bool
    _seeks_both: bool  # clients of either era may come
    _has_both: bool  # it is known to speak both, so its silence only means that it is slow
    era: Era | None = None  # of the latest handshake
    was_refused: bool = False  # the latest handshake has failed with the server's own error
    _refused: Era | None = None  # the era that it does not speak
    _has_modern: bool = False  # it has shown that it speaks the modern era
    _is_stuck_modern: bool = False  # the latest process refused to go back to the legacy era
    _chokes: int = 0
    _opening: Exchange | None = None  # the first request of a handshake that has not succeeded

    @classmethod
    def of(cls, config: ServerConfig, *, seeks_both: bool, has_both: bool) -> "VersionNegotiator":
        is_http = config.url.startswith("http") and config.type != "sse"
        is_remote = bool(config.url) and config.type != "sse"  # which only the legacy era has
        seeks_both &= config.protocol == "auto"
        return cls(config.protocol, is_remote, is_http, seeks_both, has_both)

    @property
    def _detects(self) -> bool:
        return self.protocol == "auto" and not self._has_both

    def may_speak(self, era: Era) -> bool:
        """Whether a connection in that era is worth trying."""
        is_likely = era == "legacy" or self._has_modern
        return self.protocol == "auto" and era != self._refused and is_likely

    def would_differ(self, old: ClientProfile, new: ClientProfile) -> bool:
        """Whether the server would get another handshake for `new` than it got for `old`."""
        was = old.identity, old.capabilities, MODERN if self._is_stuck_modern else self._first(old)
        return was != (new.identity, new.capabilities, self._first(new))

    def rule_out(self, era: Era) -> None:
        """Another process of the server has refused it."""
        self._refused = era

    def note_modern(self) -> None:
        """It is known to speak the modern era, so no probe need decide a process's era."""
        self._has_modern = True

    def forget_era(self) -> None:
        """The server is about to be opened for other clients."""
        self.era = None

    async def negotiate(self, connection: Connection, profile: ClientProfile) -> ServerInfo:
        connection.offered, connection.identity = profile.capabilities, profile.identity
        wanted, self._is_stuck_modern, self.was_refused = self._first(profile), False, False
        is_unknown = self._seeks_both and not (self._has_modern or self._refused)
        handshake = Handshake(connection, detect=self._detects, is_fixed=self.protocol in LEGACY)
        self._opening = opening = handshake.begin(MODERN if is_unknown else wanted)
        try:
            server_info = await handshake.conclude()
        except HandshakeFailed:
            self.was_refused = isinstance(opening.error, ServerError)
            raise
        self._note_success(connection, opening)
        if is_unknown and connection.modern and wanted != MODERN:
            server_info = await self._try_legacy_too(connection, wanted) or server_info
        connection.subscriptions.can_log = server_info.offers("logging")
        connection.takes_task_param = not connection.modern and capabilities.runs_tasks(
            server_info.capabilities, modern=False
        )
        return server_info

    def reconsider(self, connection: Connection) -> bool:
        """After a connection has ended: whether it was our probe for an era that ended it.

        Some servers exit on that. If one keeps dying on the first request of an era that it has
        read, the other era goes first. One death may be chance, and must not change a known era.
        """
        opening, self._opening = self._opening, None
        if opening is None or not self._detects or not connection.was_read(opening):
            return False
        self._chokes += 1
        is_probe = connection.modern or (_era_of(opening) == "modern" and not self._has_modern)
        if is_probe or self._chokes > 1:
            self._refused, self._chokes = _era_of(opening), 0
        return is_probe

    async def _try_legacy_too(self, connection: Connection, revision: str) -> ServerInfo | None:
        handshake, server_info = Handshake(connection, detect=False, is_fixed=True), None
        self._opening = opening = handshake.begin(revision)
        with trio.move_on_after(_SECOND_OPENING_WAIT), contextlib.suppress(HandshakeFailed):
            server_info = await handshake.conclude()
        connection.abandon(opening)
        # Silence proves nothing, and a process gives this error once its era is decided.
        code = getattr(opening.error, "code", None)
        self._is_stuck_modern = server_info is None and (
            code is None or (code == UNSUPPORTED_VERSION and not self._is_http)
        )
        if self._is_stuck_modern:
            self._opening = None
        else:
            self._note_success(connection, opening)
        return server_info

    def _first(self, profile: ClientProfile) -> str:
        """The revision to ask for."""
        if self.protocol not in ("auto", "legacy", "modern"):
            return self.protocol
        wanted = profile.revision or (MODERN if self._is_remote else LEGACY[0])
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


def _era_of(opening: Exchange) -> Era:
    return "legacy" if opening.method == "initialize" else "modern"
