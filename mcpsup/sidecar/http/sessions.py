"""The legacy sessions that are in memory. Any of them can be dropped, and revived from its id."""

from collections import OrderedDict, deque
from typing import Final

import trio

from mcpsup.protocol.codec import Json
from mcpsup.sidecar.client_view import View
from mcpsup.sidecar.http.errors import RequestRefused
from mcpsup.sidecar.http.outbox import Outbox
from mcpsup.sidecar.http.session_ids import SignedSessionId
from mcpsup.sidecar.session import Session
from mcpsup.supervision.caller import Client

MAX_SESSIONS: Final = 10_000
IDLE_FOR: Final = 1800
_KEPT_FOR_A_STREAM: Final = 32
_ENDED_REMEMBERED: Final = 100_000


class HttpSession:
    """A legacy client's session, with the GET stream for messages that belong to no request.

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


class HttpSessionStore:
    """Creates legacy sessions, finds them by signed id, and drops those that are idle."""

    def __init__(self, key: bytes, nursery: trio.Nursery) -> None:
        self._key = key
        self._nursery = nursery
        self._live = OrderedDict[str, HttpSession]()  # least recently used first
        self._ended = OrderedDict[str, None]()

    def admit(self, view: View, session_id: SignedSessionId) -> tuple[HttpSession, str]:
        if len(self._live) >= MAX_SESSIONS:
            idle = (name for name, one in self._live.items() if not one.requests)
            if (oldest := next(idle, None)) is None:
                raise RequestRefused(503, "there are too many sessions", {"retry-after": "1"})
            self._live.pop(oldest).lifetime.cancel()
        http_session = self._live[session_id.name] = HttpSession(view, self._nursery)
        self._nursery.start_soon(self._close_when_idle, session_id.name, http_session)
        return http_session, session_id.signed(self._key)

    def find(self, view: View, id: str | None) -> HttpSession:
        session_id = self._verified(view, id)
        if http_session := self._live.get(session_id.name):
            self._live.move_to_end(session_id.name)
            return http_session
        http_session, _ = self.admit(view, session_id)
        http_session.session.resume(session_id.revision, session_id.capabilities)
        return http_session

    def end(self, view: View, id: str | None) -> None:
        name = self._verified(view, id).name
        self._ended[name] = None
        if len(self._ended) > _ENDED_REMEMBERED:
            self._ended.popitem(last=False)
        if http_session := self._live.pop(name, None):
            http_session.lifetime.cancel()

    async def drained(self) -> None:
        """Wait for the calls that go on though their connection has closed."""
        for http_session in list(self._live.values()):
            await http_session.session.drained()

    def _verified(self, view: View, id: str | None) -> SignedSessionId:
        if id is None:
            raise RequestRefused(400, "this needs the Mcp-Session-Id that `initialize` returns")
        session_id = SignedSessionId.verified(id, self._key)
        if session_id is None or session_id.name in self._ended or session_id.server != view.server:
            raise RequestRefused(
                404, "this session is unknown or has ended; send `initialize` again"
            )
        return session_id

    async def _close_when_idle(self, name: str, http_session: HttpSession) -> None:
        with http_session.lifetime:
            await http_session.until_idle()
        if self._live.get(name) is http_session:
            del self._live[name]
        http_session.session.close()
        if http_session.stream is not None:
            http_session.stream.end()
