"""Putting taps on connections while someone watches, and taking them off again."""

import time
from collections.abc import Iterable, Iterator
from functools import partial

from mcpsup.observe.trace.buffer import Copy, Head, TraceBuffer
from mcpsup.observe.trace.masking import Secrets
from mcpsup.protocol import codec
from mcpsup.protocol.revisions import IDENTITY
from mcpsup.supervision.context import Context
from mcpsup.supervision.live_connections import LiveConnection
from mcpsup.supervision.table import ServerTable
from mcpsup.supervision.trace.known_secrets import KnownSecrets
from mcpsup.supervision.trace.preamble import preamble
from mcpsup.supervision.trace.tap import ConnectionTap
from mcpsup.supervision.trace.watcher import Watcher


class Tracer:
    """The watchers of one supervisor. A connection has a tap only while one wants its server."""

    def __init__(self, table: ServerTable, context: Context) -> None:
        self._table = table
        self._rules = context.rules
        self._client = context.sole_client
        self._connections = context.connections
        self._known = KnownSecrets(table, context.rules)
        self._watchers: list[Watcher] = []

    def watch(
        self,
        servers: Iterable[str] = (),
        *,
        with_preamble: bool = False,
        max_bytes: int | None = None,
        with_notes: bool = False,
    ) -> TraceBuffer:
        """The messages from now until the buffer is closed. Raises NotFound or Closed."""
        self._table.check_open()
        names = frozenset(self._table.actor(one).name for one in servers)
        buffer = TraceBuffer(max_bytes, takes_notes=with_notes)
        watcher = Watcher(buffer, names, self._preamble if with_preamble else None)
        buffer.on_close = partial(self._on_close, watcher)
        self._introduce_all(watcher)
        self._set_watchers([*self._watchers, watcher])
        for live in self._connections.all.values() if with_notes else ():
            if isinstance(tap := live.connection.tap, ConnectionTap) and watcher in tap.watchers:
                tap.tell_open_requests(watcher)
        return buffer

    def close(self) -> None:
        for watcher in self._watchers:
            watcher.buffer.close()

    def _on_close(self, watcher: Watcher) -> None:
        self._introduce_all(watcher)  # those that have become ready, and said nothing since
        self._set_watchers([one for one in self._watchers if one is not watcher])

    def _prune(self) -> None:
        self._set_watchers([one for one in self._watchers if not one.buffer.is_closed])

    def _set_watchers(self, watchers: list[Watcher]) -> None:
        self._watchers = watchers
        self._connections.on_new = self._tap if watchers else None
        for live in self._connections.all.values():
            self._tap(live)

    def _tap(self, live: LiveConnection) -> None:
        watchers = [one for one in self._watchers if one.wants(live.config().name)]
        tap = ConnectionTap(live, watchers, self._known, self._rules, self._prune)
        live.connection.tap = tap if watchers else None

    def _introduce_all(self, watcher: Watcher) -> None:
        for server in filter(watcher.wants, self._table.actors):
            watcher.introduce(server)

    def _preamble(self, server: str, buffer: TraceBuffer) -> Iterator[Copy] | None:
        """It takes the lists as they are now, and encodes them when they are read."""
        if (actor := self._table.actors.get(server)) is None or actor.known is None:
            return None
        lists = {kind: [*items.values()] for kind, items in self._table.own_lists(server).items()}
        secrets, identity = (
            self._secrets(server),
            self._client.identity if self._client else IDENTITY,
        )
        now, number = time.time(), next(self._connections.numbers)
        return (
            buffer.copy(
                Head(now, server, direction, number, preamble=True),
                codec.encode(message),
                message,
                secrets,
            )
            for direction, message in preamble(actor.known, lists, identity)
        )

    def _secrets(self, server: str) -> tuple[Secrets, ...]:
        """With the tokens and setup calls of its connections, if it has any."""
        configured = self._known.own(self._table.configs[server]), self._known.shared
        taps = [
            ConnectionTap(live, (), self._known, self._rules, self._prune)
            for live in self._connections.all.values()
            if live.config().name == server
        ]
        learned = [one for tap in taps[:1] for one in tap.secrets_of_calls()]
        return tuple(dict.fromkeys(filter(None, [*configured, *learned])))
