"""The legacy sessions that are in memory. Any of them can be dropped, and revived from its id."""

import math
from collections import OrderedDict, deque
from typing import Final

import trio

from mcpsup.protocol import messages
from mcpsup.protocol.codec import Json
from mcpsup.protocol.revisions import KINDS
from mcpsup.sidecar.client_view import View
from mcpsup.sidecar.http import event_ids, stateful_servers
from mcpsup.sidecar.http.errors import RequestRefused
from mcpsup.sidecar.http.event_ids import EventId
from mcpsup.sidecar.http.outbox import Outbox
from mcpsup.sidecar.http.presence import Presence, ping_request
from mcpsup.sidecar.http.replay_buffer import ReplayBuffer
from mcpsup.sidecar.http.resumable import ResumableStream, SessionStreams
from mcpsup.sidecar.http.session_ids import SignedSessionId
from mcpsup.sidecar.session import Session
from mcpsup.supervision.caller import Client

MAX_SESSIONS: Final = 10_000
# How soon a quiet client's stateful process may go to a new client, if there is no other.
YIELDS_AFTER: Final = 60
YIELDS_AFTER_HANGING_UP: Final = 5
_KEPT_FOR_A_STREAM: Final = 32
_ENDED_REMEMBERED: Final = 100_000


class HttpSession:
    """A legacy client's session, with the GET stream for messages that belong to no request.

    A request uses it inside `with`, which keeps it from being dropped as idle.
    """

    def __init__(
        self, view: View, id: SignedSessionId, buffer: ReplayBuffer, nursery: trio.Nursery
    ) -> None:
        self.client = Client(presumed_gone_at=self._presumed_gone_at)
        self.session = Session(view, self.client, self._send, nursery)
        self.streams = SessionStreams(id.name, id.revision, buffer, self.session.undeliverable)
        self.lifetime = trio.CancelScope()
        self._view = view
        self._stream: ResumableStream | None = None
        self._requests = 0
        self._presence = Presence()
        self._hung_up_at = -math.inf
        # For a client that has no GET stream now, each with its number in the one that it had.
        self._kept: deque[tuple[Json, int]] = deque(maxlen=_KEPT_FOR_A_STREAM)

    def __enter__(self) -> None:
        self._requests += 1

    def __exit__(self, *exception: object) -> None:
        self._requests -= 1
        self._presence.note()

    @property
    def is_in_use(self) -> bool:
        return self._is_working or self._is_listening

    async def until_gone(self) -> None:
        """A client that only listens must answer pings, if it may be holding a process."""
        await self._presence.until_gone(
            lambda: (
                self._is_working
                or (self._is_listening and not stateful_servers.servers(self._view))
            ),
            self._ping,
        )

    def listen(self, outbox: Outbox, last: EventId | None) -> None:
        """Carry the GET stream in `outbox`, from after `last`.

        It replaces the connection before it, which may be a dead one that we cannot know about.
        """
        self._presence.note()
        stream, kept = self._stream, [message for message, _ in self._kept]
        if stream is not None and last is not None and last.stream == stream.name:
            has_gap = not stream.has_all_after(last.number)
            kept = [message for message, number in self._kept if not stream.has(number)]
            stream.connect(outbox, last.number)
        else:
            has_gap = last is not None
            if stream is not None:
                stream.finish(None)  # or a client that read both would take turns with them
                stream.close()
            stream = self._stream = self.streams.open(event_ids.UNSOLICITED, outbox)
        self._kept.clear()
        changes = [one for one in self._list_changes() if one not in kept] if has_gap else []
        for message in kept + changes:
            stream.put(message)

    def on_hang_up(self) -> None:
        """A connection that carried the GET stream has ended."""
        self._presence.note()
        self._hung_up_at = self._presence.last_heard

    def reroute(self, message: Json) -> None:
        """Take what cannot go with the response to its own POST."""
        if self._is_listening:
            self._send(message)
        elif "id" in message:
            self.session.undeliverable(message["id"])

    def close(self) -> None:
        self.session.close()
        self.streams.close()

    @property
    def _is_working(self) -> bool:
        return self._requests > 0 or self.session.is_busy

    @property
    def _is_listening(self) -> bool:
        return self._stream is not None and self._stream.is_connected

    def _send(self, message: Json) -> None:
        stream = self._stream
        if stream is not None and not stream.ended:
            stream.put(message)
        if self._is_listening or message.get("method") == "notifications/message":
            return
        if all(message != one for one, _ in self._kept):
            self._kept.append((message, stream.count if stream else 0))

    def _ping(self) -> None:
        if self._is_listening:
            self._send(ping_request())

    def _list_changes(self) -> list[Json]:
        """What makes a client that has missed some events list everything again."""
        server, servers = self._view.server, self._view.gateway.servers
        offered = (one for one in KINDS if server is None or servers.offers(server, one.capability))
        return [messages.notification(method) for method in sorted({k.changed for k in offered})]

    def _presumed_gone_at(self) -> float:
        if self.is_in_use:
            return math.inf
        last_heard = self._presence.last_heard
        has_hung_up = self._hung_up_at >= last_heard  # as a client does when it exits
        return last_heard + (YIELDS_AFTER_HANGING_UP if has_hung_up else YIELDS_AFTER)


class HttpSessionStore:
    """Creates legacy sessions, finds them by signed id, and drops those that are idle."""

    def __init__(self, key: bytes, nursery: trio.Nursery) -> None:
        self._key = key
        self._nursery = nursery
        self._buffer = ReplayBuffer(nursery)
        self._live = OrderedDict[str, HttpSession]()  # least recently used first
        self._ended = OrderedDict[str, None]()

    def admit(self, view: View, session_id: SignedSessionId) -> tuple[HttpSession, str]:
        if len(self._live) >= MAX_SESSIONS:
            idle = (name for name, one in self._live.items() if not one.is_in_use)
            if (oldest := next(idle, None)) is None:
                raise RequestRefused(503, "there are too many sessions", {"retry-after": "1"})
            self._live.pop(oldest).lifetime.cancel()
        http_session = HttpSession(view, session_id, self._buffer, self._nursery)
        self._live[session_id.name] = http_session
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
            await http_session.until_gone()
        if self._live.get(name) is http_session:
            del self._live[name]
        http_session.close()
