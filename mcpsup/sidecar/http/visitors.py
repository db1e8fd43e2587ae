"""The legacy sessions that are in memory. Any of them can be dropped, and revived from its id."""

from collections import deque
from typing import Final

import trio

from mcpsup.protocol.codec import Json
from mcpsup.sidecar.http.errors import Refusal
from mcpsup.sidecar.http.outbox import Outbox
from mcpsup.sidecar.http.tickets import Ticket
from mcpsup.sidecar.session import Session
from mcpsup.sidecar.view import View
from mcpsup.supervision.call import Client

MAX_SESSIONS: Final = 10_000
IDLE_FOR: Final = 1800
_KEPT_FOR_A_STREAM: Final = 32
_ENDED_REMEMBERED: Final = 100_000


class Visitor:
    """A legacy session, and the GET stream on which it hears what belongs to no request.

    A request uses it inside `with`, which keeps it from being dropped as idle.
    """

    def __init__(self, view: View, nursery: trio.Nursery) -> None:
        self.client = Client()
        self.session = Session(view, self.client, self._send, nursery)
        self.stream: Outbox | None = None
        self.requests = 0
        self.last_used = trio.current_time()
        self.lifetime = trio.CancelScope()
        self._kept: deque[Json] = deque(maxlen=_KEPT_FOR_A_STREAM)

    def __enter__(self) -> None:
        self.requests += 1

    def __exit__(self, *exception: object) -> None:
        self.requests -= 1
        self.last_used = trio.current_time()

    async def until_idle(self) -> None:
        """Wait until it has been unused for IDLE_FOR. Cheaper than a timer that each call moves."""
        while self.requests or trio.current_time() < self.last_used + IDLE_FOR:
            since = trio.current_time() if self.requests else self.last_used
            await trio.sleep_until(since + IDLE_FOR)

    def open_stream(self) -> Outbox:
        """A new stream replaces the old, which may be a dead one that we cannot know about."""
        if self.stream is not None:
            self.stream.end()
        self.stream = Outbox()
        while self._kept:
            self.stream.put(self._kept.popleft())
        return self.stream

    def reroute(self, message: Json) -> None:
        """Take what cannot go with the response to its own POST."""
        if self.stream is not None and not self.stream.ended:
            self.stream.put(message)
        elif "id" in message:
            self.session.undeliverable(message["id"])

    def _send(self, message: Json) -> None:
        if self.stream is not None and not self.stream.ended:
            self.stream.put(message)
        elif message.get("method") != "notifications/message" and message not in self._kept:
            self._kept.append(message)


class Visitors:
    def __init__(self, key: bytes, nursery: trio.Nursery) -> None:
        self._key = key
        self._nursery = nursery
        self._live: dict[str, Visitor] = {}  # least recently used first
        self._ended: dict[str, None] = {}

    def admit(self, view: View, ticket: Ticket) -> tuple[Visitor, str]:
        if len(self._live) >= MAX_SESSIONS:
            idle = (name for name, one in self._live.items() if not one.requests)
            if (oldest := next(idle, None)) is None:
                raise Refusal(503, "there are too many sessions", {"retry-after": "1"})
            self._live.pop(oldest).lifetime.cancel()
        visitor = self._live[ticket.name] = Visitor(view, self._nursery)
        self._nursery.start_soon(self._keep, ticket.name, visitor)
        return visitor, ticket.signed(self._key)

    def find(self, view: View, id: str | None) -> Visitor:
        ticket = self._ticket(view, id)
        if visitor := self._live.pop(ticket.name, None):
            self._live[ticket.name] = visitor
            return visitor
        visitor, _ = self.admit(view, ticket)
        visitor.session.resume(ticket.revision, ticket.capabilities)
        return visitor

    def end(self, view: View, id: str | None) -> None:
        name = self._ticket(view, id).name
        self._ended[name] = None
        if len(self._ended) > _ENDED_REMEMBERED:
            del self._ended[next(iter(self._ended))]
        if visitor := self._live.pop(name, None):
            visitor.lifetime.cancel()

    async def drained(self) -> None:
        """Wait for the calls that go on though their connection has closed."""
        for visitor in list(self._live.values()):
            await visitor.session.drained()

    def _ticket(self, view: View, id: str | None) -> Ticket:
        if id is None:
            raise Refusal(400, "this needs the Mcp-Session-Id that `initialize` returns")
        ticket = Ticket.verified(id, self._key)
        if ticket is None or ticket.name in self._ended or ticket.server != view.server:
            raise Refusal(404, "this session is unknown or has ended; send `initialize` again")
        return ticket

    async def _keep(self, name: str, visitor: Visitor) -> None:
        with visitor.lifetime:
            await visitor.until_idle()
        if self._live.get(name) is visitor:
            del self._live[name]
        visitor.session.close()
        if visitor.stream is not None:
            visitor.stream.end()
