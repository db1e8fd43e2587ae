"""Streamable HTTP, in both eras. A message's own envelope says which one it belongs to."""

import contextlib
from collections.abc import Callable
from typing import Final

import attrs
import httpx
import httpx_sse
import trio

from mcpsup.auth.web import read_some
from mcpsup.protocol import headers, messages, revisions
from mcpsup.protocol.codec import Json, as_object, as_scalar
from mcpsup.protocol.framing import LineSplitter, Oversized
from mcpsup.protocol.messages import Malformed, Response
from mcpsup.text import quoted
from mcpsup.transports.base import BrokenOff, Receiver, Unanswered, WrongTransport
from mcpsup.transports.remote import statuses
from mcpsup.transports.remote.base import OutboundMessage
from mcpsup.transports.remote.endpoint import POST_HEADERS, Denied, Endpoint, Unreachable
from mcpsup.transports.remote.events import TooLarge, is_event_stream, read_events
from mcpsup.transports.remote.http_post import BROKEN, PostingTransport

_REOPEN_PAUSE: Final = 0.1
_MAX_REOPEN_PAUSE: Final = 30
_MAX_POLL_PAUSE: Final = 1
_RESUME_ATTEMPTS: Final = 5  # that may fail in a row
# The modern era has none of these. There, closing a request's stream is what cancels it.
_LEGACY_ONLY: Final = ("", "notifications/cancelled", "notifications/roots/list_changed")
# With these errors, a 404 for the handshake is about the request and not about the URL.
_ABOUT_THE_ERA: Final = (messages.METHOD_NOT_FOUND, revisions.UNSUPPORTED_VERSION)
# How long the first requests wait for the stream of notifications, and an answered stream to end.
_MOMENT: Final = 0.2


@attrs.define
class _Position:
    """How far a stream has been read."""

    event_id: str = ""
    events: int = 0
    pause: float = _REOPEN_PAUSE
    failures: int = 0  # attempts in a row to go on from here

    def note_failure(self, *, is_temporary: bool = True) -> None:
        """Give the position up, unless another attempt may work."""
        self.failures += 1
        if not is_temporary or self.failures >= _RESUME_ATTEMPTS:
            self.event_id = ""

    @property
    def headers(self) -> dict[str, str]:
        resumable = self.event_id.isascii() and self.event_id.isprintable()
        since = {"last-event-id": self.event_id.strip()} if self.event_id and resumable else {}
        return {"accept": "text/event-stream", **since}


class StreamableTransport(PostingTransport):
    type = "http"

    def __init__(
        self, endpoint: Endpoint, receiver: Receiver, fall_back: Callable[[str], None] | None
    ) -> None:
        super().__init__(endpoint, receiver)
        self._fall_back = fall_back
        self._session: dict[str, str] = {}  # the headers of a legacy session
        self._modern = False
        self._marks: dict[str, headers.Marks] = {}

    @property
    def has_session(self) -> bool:
        return headers.SESSION in self._session

    def accept_tools(self, tools: dict[str, Json]) -> dict[str, Json]:
        if not self._modern:
            return tools
        self._marks = {}
        for name, tool in tools.items():
            try:
                self._marks[name] = headers.marks(tool["inputSchema"])
            except ValueError as error:
                self._receiver.warn(f"the tool {quoted(name)} is left out: {error}")
        return {name: tools[name] for name in self._marks}

    async def _begin(self) -> None:
        self._open.set()

    def _headers(self, outbound: OutboundMessage) -> dict[str, str]:
        params = as_object(outbound.message.get("params"))
        if outbound.id is not None or outbound.method == "notifications/initialized":
            self._modern = outbound.meta.get(revisions.PROTOCOL_VERSION) == revisions.MODERN
        if not self._modern:
            return self._session
        marked = self._marks.get(params["name"], {}) if outbound.method == "tools/call" else {}
        mirrored = headers.mirrored(outbound.method, params, marked)
        return {headers.VERSION: revisions.MODERN} | {
            k: headers.encode(v) for k, v in mirrored.items()
        }

    async def _post(self, outbound: OutboundMessage) -> None:
        sent = POST_HEADERS | self._headers(outbound) | headers.trace_context(outbound.meta)
        if self._modern and outbound.method in _LEGACY_ONLY:
            return
        position = _Position()
        async with self._endpoint.request(
            "POST", sent, content=outbound.body, delivery=outbound.delivery
        ) as response:
            if not response.is_success:
                await self._on_refusal(outbound, response, had_session=headers.SESSION in sent)
                return
            self._fall_back = None  # this is the right transport, whatever it refuses later
            if outbound.method == "initialize" and (
                session := response.headers.get(headers.SESSION)
            ):
                self._session = {headers.SESSION: session}
            if outbound.id is not None:
                await self._read_answer(outbound, response, position)
        if outbound.method == "notifications/initialized":
            listening = trio.Event()
            self._nursery.start_soon(self._listen, listening)
            with trio.move_on_after(_MOMENT):
                await listening.wait()
        elif outbound.id is not None and response.status_code != 202:
            await self._resume(outbound, position)

    async def _read_answer(
        self, outbound: OutboundMessage, response: httpx.Response, position: _Position
    ) -> None:
        if is_event_stream(response):
            await self._follow(response, position, outbound)
        elif outbound.method == "subscriptions/listen" and response.status_code == 200:
            splitter = LineSplitter(self._limit)  # some servers send it as lines of JSON
            async for chunk in response.aiter_bytes():
                self._deliver_lines(splitter.feed(chunk), outbound)
            self._deliver_lines(splitter.finish(), outbound)
        elif response.status_code != 202 or self._modern:  # a 202's answer comes on the GET stream
            body = await read_some(response, self._limit)
            if len(body) > self._limit:
                raise TooLarge(self._limit)
            self._deliver(body, outbound)
            if not outbound.answered:
                content_type = response.headers.get("content-type", "")
                said = self._endpoint.describe(response.status_code, content_type, body)
                raise Unanswered("bad_reply", said)

    def _deliver_lines(self, lines: list[bytes | Oversized], outbound: OutboundMessage) -> None:
        for line in lines:
            if isinstance(line, Oversized):
                raise TooLarge(self._limit)
            self._deliver(line, outbound)

    async def _follow(
        self, response: httpx.Response, position: _Position, outbound: OutboundMessage | None
    ) -> None:
        """Read a stream to its end, however that comes."""

        def on_event(event: httpx_sse.ServerSentEvent, data: bytes) -> None:
            position.event_id = event.id or position.event_id
            position.events += 1
            if event.retry is not None:
                position.pause = max(0, min(event.retry, 10**6)) / 1000
            if data.strip():
                self._deliver(data, outbound)
            if outbound and outbound.answered:
                # The server should end it now, which lets the connection be used again.
                reading.deadline = min(reading.deadline, trio.current_time() + _MOMENT)

        position.failures = 0
        with trio.CancelScope() as reading, contextlib.suppress(*BROKEN):
            await read_events(response, self._limit, on_event)

    async def _resume(self, outbound: OutboundMessage, position: _Position) -> None:
        """Take up a request's stream where it broke off, if the server made that possible.

        A server may end the stream any number of times while it works. The call's deadline is the
        limit to that.
        """
        backoff = 0.0
        while not outbound.answered:
            if self._modern or not position.event_id:
                raise BrokenOff(f"{self._endpoint.shown} ended the stream without an answer")
            await trio.sleep(max(position.pause, backoff))
            reached = position.event_id
            if not outbound.answered:
                await self._read_on(outbound, position)
            is_fruitless = position.event_id == reached
            backoff = min(max(2 * backoff, _REOPEN_PAUSE), _MAX_POLL_PAUSE) if is_fruitless else 0

    async def _read_on(self, outbound: OutboundMessage, position: _Position) -> None:
        try:
            async with self._endpoint.request("GET", self._session | position.headers) as response:
                if is_event_stream(response):
                    await self._follow(response, position, outbound)
                else:
                    position.note_failure(is_temporary=statuses.is_temporary(response.status_code))
        except Unanswered:  # it speaks of the GET, and the call itself has been accepted
            position.note_failure(is_temporary=False)
        except BROKEN:
            position.note_failure()
        except Unreachable as error:
            position.note_failure(is_temporary=not isinstance(error, Denied))
            if not position.event_id:
                raise

    async def _listen(self, listening: trio.Event) -> None:
        """Keep a legacy server's own stream open. Proxies cut quiet ones, which is no crash."""
        position, has_worked, backoff = _Position(), False, 0.0
        while True:
            began, events = trio.current_time(), position.events
            try:
                async with self._endpoint.request(
                    "GET", self._session | position.headers
                ) as response:
                    listening.set()
                    if is_event_stream(response):
                        has_worked = True
                        await self._follow(response, position, None)
                    elif (
                        has_worked
                        and response.status_code == 404
                        and headers.SESSION in self._session
                    ):
                        raise self._session_lost()
                    elif not has_worked and response.status_code < 500:
                        return  # it offers none
                    else:
                        is_temporary = statuses.is_temporary(response.status_code)
                        position.note_failure(is_temporary=is_temporary)
            except Unreachable as error:
                if not self._must_outlast(error.failure):
                    if has_worked:
                        self.end(error.failure)
                    return
            except (Unanswered, TooLarge):
                position.note_failure(is_temporary=False)
            except BROKEN:
                position.note_failure()
            finally:
                listening.set()
            lasted = trio.current_time() - began > _REOPEN_PAUSE or position.events > events
            backoff = 0 if lasted else min(2 * backoff + _REOPEN_PAUSE, _MAX_REOPEN_PAUSE)
            await trio.sleep(max(position.pause, backoff))

    async def _on_refusal(
        self, outbound: OutboundMessage, response: httpx.Response, *, had_session: bool
    ) -> None:
        status = response.status_code
        refusal = await self._read_refusal(response)
        url, plain = self._target()
        if had_session:
            await self._check_session(outbound, refusal, url, plain)
        await self._check_moved(outbound, response, url, plain)
        is_wrong_url = status == 405 or (status == 404 and refusal.code not in _ABOUT_THE_ERA)
        is_wrong_way = is_wrong_url or (status == 400 and refusal.answer is None)
        if outbound.method == "initialize" and self._fall_back and is_wrong_way:
            self._fall_back(str(refusal.failure))
            raise Unreachable(WrongTransport(cause=str(refusal.failure)))
        if is_wrong_url and (outbound.method == "initialize" or outbound.receipt == 1):
            raise refusal.failure  # for the handshake, the status says more than the body
        self._pass_on(outbound, refusal)

    def _target(self) -> tuple[str, dict[str, str]]:
        return self._endpoint.url, POST_HEADERS | self._session

    def _probe(self, method: str | None) -> tuple[str, Json, dict[str, str]]:
        if not self._modern:
            return super()._probe(method)
        method = method or "server/discover"
        meta = {revisions.PROTOCOL_VERSION: revisions.MODERN, revisions.CLIENT_CAPABILITIES: {}}
        return method, {"_meta": meta}, {headers.VERSION: revisions.MODERN, "mcp-method": method}

    def _on_loose_answer(self, id: str) -> None:
        for outbound in self._posting:
            outbound.answered |= outbound.id is not None and str(outbound.id) == id

    def _on_answer(self, outbound: OutboundMessage, answer: Response | Malformed) -> None:
        if outbound.method == "initialize" and isinstance(answer, Response):
            revision = as_scalar(as_object(answer.result).get("protocolVersion"))
            if isinstance(revision, str) and headers.is_token(revision):
                self._session[headers.VERSION] = revision

    async def _take_leave(self) -> None:
        if headers.SESSION in self._session:
            async with self._endpoint.request("DELETE", self._session):
                pass
