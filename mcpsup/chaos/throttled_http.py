"""Slow and sliced answers from a local server on HTTP, which has no proxy in front of it."""

from typing import Self, cast

import httpx
import trio

from mcpsup.chaos.throttle import Throttle


def throttle_answers(http: httpx.AsyncClient, throttle: Throttle) -> None:
    async def wrap(response: httpx.Response) -> None:
        response.stream = _ThrottledBody(cast("httpx.AsyncByteStream", response.stream), throttle)

    http.event_hooks["response"].append(wrap)


class _ThrottledBody(httpx.AsyncByteStream):
    def __init__(self, body: httpx.AsyncByteStream, throttle: Throttle) -> None:
        self._body = body
        self._chunks = aiter(body)
        self._throttle = throttle
        self._waiting = bytearray()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        if not self._waiting:
            self._waiting += await anext(self._chunks)
        try:
            return await self._throttle.take(self._waiting)
        except trio.Cancelled:
            # httpx's generators end only if the cancellation passes through them.
            async for _ in self._chunks:
                pass
            raise

    async def aclose(self) -> None:
        await self._body.aclose()
