"""The client that makes calls, as the core sees it: what it can do, and how to reach it."""

import itertools
import math
from collections.abc import Awaitable, Callable, Sequence
from typing import Final

import attrs
import trio

from mcpsup.errors import ServerError
from mcpsup.protocol.capabilities import of_client
from mcpsup.protocol.codec import Json
from mcpsup.protocol.messages import METHOD_NOT_FOUND
from mcpsup.protocol.revisions import IDENTITY, MODERN, Era
from mcpsup.supervision.reply import Reply

_MAX_REMOVED: Final = 10_000


@attrs.frozen
class Question:
    """A server's request to a client, such as `elicitation/create` or `sampling/createMessage`.

    The fields after `params` tell of the call that caused it, and are empty unless that is known.
    """

    server: str
    method: str
    params: Json
    call: int | None = None  # its id, as in events and traces
    target: str | None = None  # its tool, prompt or URI, as its caller named that
    arguments: Json = attrs.field(factory=dict, repr=False)
    meta: Json = attrs.field(factory=dict, repr=False)


async def _refuse(question: Question, calls: Sequence[Reply]) -> Json:
    raise ServerError(METHOD_NOT_FOUND, "there is no client to ask")


@attrs.define(eq=False)
class Conversation:
    """Whoever must hear once of each restart: a client, or one of the library's toolboxes."""

    removed_servers: dict[str, None] = attrs.Factory(
        dict
    )  # servers that were removed after it used them

    def note_removal(self, server: str) -> None:
        self.removed_servers[server] = None
        if len(self.removed_servers) > _MAX_REMOVED:
            del self.removed_servers[next(iter(self.removed_servers))]


@attrs.define(eq=False)
class Client:
    """Whoever makes calls: a host's session, one HTTP request, or the library's `Supervisor`.

    Its session keeps it up to date, and actors only read it.
    """

    # Gets a question, and this client's calls that may have caused it. Refuses with ServerError.
    ask: Callable[[Question, Sequence[Reply]], Awaitable[Json]] = _refuse
    # Gets the server's name, a notification's method and params, and the calls likewise.
    notify: Callable[[str, str, Json, Sequence[Reply]], None] = lambda *_: None
    capabilities: Json = attrs.Factory(dict)
    identity: Json = IDENTITY  # its `clientInfo`
    revision: str | None = None  # None for one that has no era of its own, as the library
    endpoint: str | None = None  # the one server that it is in front of, if so
    introduced: trio.Event = attrs.Factory(trio.Event)
    log_levels: dict[str | None, str] = attrs.Factory(dict)  # by server; None for all
    unasked_log_level: str | None = None  # what it gets of its own calls' logs without asking
    anonymous: bool = False  # it lasts for one request
    revived: bool = False  # it was some other process's client before
    is_gone: bool = False
    # From when, on trio's clock, its stateful processes may be ended to make room for another's.
    presumed_gone_at: Callable[[], float] = lambda: math.inf
    servers: frozenset[str] | None = None  # the only ones that it may use
    conversation: Conversation = attrs.Factory(Conversation)
    name: str = "unknown"  # as it says itself
    id: int = attrs.Factory(itertools.count(1).__next__)

    @property
    def is_modern(self) -> bool:
        """Such a client can be asked only during a call."""
        return self.revision == MODERN

    @property
    def era(self) -> Era:
        return "modern" if self.is_modern else "legacy"

    def introduce(
        self, capabilities: Json, identity: Json | None = None, revision: str | None = None
    ) -> None:
        self.capabilities = of_client(capabilities)
        self.identity, self.revision = identity or IDENTITY, revision
        self.introduced.set()

    def set_log_level(self, level: str, server: str | None) -> None:
        self.log_levels = {None: level} if server is None else self.log_levels | {server: level}

    def leave(self) -> None:
        self.is_gone = True

    def sees(self, server: str) -> bool:
        return self.servers is None or server in self.servers

    def log_level(self, server: str) -> str | None:
        return self.log_levels.get(server) or self.log_levels.get(None)
