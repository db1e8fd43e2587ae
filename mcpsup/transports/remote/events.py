"""Reading server-sent events, within the limit on a message's size."""

import re
from collections.abc import AsyncIterator, Callable
from typing import Final

import httpx
import httpx_sse
import trio

_BLANK_LINE: Final = re.compile(rb"\n\r?\n")
_FRAMING: Final = 4096


class TooLarge(Exception):
    def __init__(self, limit: int) -> None:
        super().__init__(f"it is larger than the limit of {limit:,} bytes")


class _Metered(httpx.AsyncByteStream):
    """httpx-sse buffers a whole event, so the limit has to be kept underneath it."""

    def __init__(self, stream: httpx.AsyncByteStream, limit: int) -> None:
        self._stream = stream
        self._limit = limit
        self.pending = 0  # bytes since the end of the last event
        self.reading = trio.CancelScope()
        self.error: Exception | None = None

    def give_up(self, error: Exception) -> None:
        """Raising it here would leave httpx's generators to the garbage collector."""
        self.error = self.error or error
        self.reading.cancel()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._stream:
            self.pending = len(chunk) if _BLANK_LINE.search(chunk) else self.pending + len(chunk)
            if self.pending > self._limit + len(chunk) + _FRAMING:
                self.give_up(TooLarge(self._limit))
            if self.error is None:
                yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


def is_event_stream(response: httpx.Response) -> bool:
    return response.is_success and "text/event-stream" in response.headers.get("content-type", "")


async def read_events(
    response: httpx.Response,
    limit: int,
    on_event: Callable[[httpx_sse.ServerSentEvent, bytes], None],
) -> None:
    """Hand over each event with its data, until the stream ends."""
    assert isinstance(response.stream, httpx.AsyncByteStream)
    meter = response.stream = _Metered(response.stream, limit)
    response.encoding = "utf-8-sig"
    with meter.reading:
        async for event in httpx_sse.EventSource(response).aiter_sse():
            meter.pending, data = 0, event.data.encode()
            try:
                if len(data) > limit:
                    raise TooLarge(limit)
                on_event(event, data)
            except Exception as error:
                meter.give_up(error)
            await trio.lowlevel.cancel_shielded_checkpoint()
    if meter.error is not None:
        raise meter.error
