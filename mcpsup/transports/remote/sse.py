"""The HTTP+SSE transport of 2024-11-05: one stream from the server, which says where to POST."""

from collections.abc import Callable
from urllib.parse import urljoin

import httpx_sse
import trio

from mcpsup.addresses import origin
from mcpsup.auth.web import read_some
from mcpsup.protocol import headers
from mcpsup.transports.base import Failure, Receiver, SessionLost, Unanswered
from mcpsup.transports.remote.base import OutboundMessage
from mcpsup.transports.remote.endpoint import POST_HEADERS, Endpoint, Unreachable
from mcpsup.transports.remote.events import TooLarge, is_event_stream, read_events
from mcpsup.transports.remote.http_post import BROKEN, PostingTransport


class SseTransport(PostingTransport):
    type = "sse"

    def __init__(
        self, endpoint: Endpoint, receiver: Receiver, on_refused: Callable[[], str]
    ) -> None:
        """`on_refused` is told if the URL is not of this kind, and may know better why."""
        super().__init__(endpoint, receiver)
        self._on_refused = on_refused
        self._post_to = ""
        self._answers: dict[str, trio.Event] = {}

    async def _begin(self) -> None:
        try:
            await self._read_stream()
        except Unreachable as error:
            self.end(error.failure)
        except (Unanswered, TooLarge) as error:
            self.end(Failure(cause=f"the stream from {self._endpoint.shown} failed: {error}"))
        except BROKEN as error:
            failure = self._endpoint.failure("broke off its stream", error)
            self.end(SessionLost(cause=failure.cause, remedy=failure.remedy))
        else:
            self.end(SessionLost(cause=f"{self._endpoint.shown} ended its stream"))
        for answer in self._answers.values():
            answer.set()

    async def _read_stream(self) -> None:
        async with self._endpoint.request("GET", {"accept": "text/event-stream"}) as response:
            if not is_event_stream(response):
                content_type, body = (
                    response.headers.get("content-type", ""),
                    await read_some(response, 2000),
                )
                said = self._on_refused() or self._endpoint.describe(
                    response.status_code, content_type, body
                )
                raise Unreachable(
                    Failure(cause=said, remedy="Check that the URL is the server's MCP endpoint.")
                )
            await read_events(response, self._limit, self._on_event)

    def _on_event(self, event: httpx_sse.ServerSentEvent, data: bytes) -> None:
        if event.event == "endpoint" and not self._post_to:
            self._post_to = urljoin(self._endpoint.url, event.data.strip())
            if origin(self._post_to) != origin(self._endpoint.url):
                raise Unreachable(
                    Failure(cause=f"{self._endpoint.shown} wants its messages at another origin")
                )
            self._open.set()
        elif event.event == "message" and data.strip():
            self._deliver(data)

    async def _post(self, outbound: OutboundMessage) -> None:
        """A request stays in the post until its answer has come."""
        if outbound.id is None:
            await self._hand_in(outbound)
            return
        answer = self._answers[str(outbound.id)] = trio.Event()
        try:
            await self._hand_in(outbound)
            if not outbound.answered:
                await answer.wait()
        finally:
            del self._answers[str(outbound.id)]

    async def _hand_in(self, outbound: OutboundMessage) -> None:
        sent = POST_HEADERS | headers.trace_context(outbound.meta)
        async with self._endpoint.request(
            "POST", sent, url=self._post_to, content=outbound.body, delivery=outbound.delivery
        ) as response:
            refusal = await self._read_refusal(response)
        if not response.is_success:
            await self._check_session(outbound, refusal, self._post_to, POST_HEADERS)
            await self._check_moved(outbound, response, self._post_to, POST_HEADERS)
            self._pass_on(outbound, refusal)

    def _target(self) -> tuple[str, dict[str, str]]:
        return self._post_to, POST_HEADERS

    def _on_loose_answer(self, id: str) -> None:
        if id in self._answers:
            self._answers[id].set()
