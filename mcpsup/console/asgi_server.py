"""Serving an ASGI application on trio, over HTTP/1.1 as h11 speaks it.

Hypercorn would do this too, but it requires the `h2` package, which httpx imports whenever it is
installed. Every sidecar with a remote server would pay for that in start time and memory.
"""

import contextlib
import traceback
from collections.abc import Sequence
from functools import partial
from typing import Final, cast
from urllib.parse import unquote

import h11
import trio
from starlette.types import ASGIApp, Message, Scope

_PATIENCE: Final = 60  # for a request's head, and for each piece of a body either way
_PIECE: Final = 2**20
_CLIENT_TROUBLE: Final = (trio.BrokenResourceError, trio.TooSlowError, h11.RemoteProtocolError)


async def serve(app: ASGIApp, listeners: Sequence[trio.SocketListener]) -> None:
    await trio.serve_listeners(partial(_serve_client, app), list(listeners))


async def _serve_client(app: ASGIApp, stream: trio.SocketStream) -> None:
    connection = _Connection(stream)
    try:
        with contextlib.suppress(*_CLIENT_TROUBLE):
            while await connection.answer_one(app):
                pass
    except Exception:  # a bug, which must not end the console
        traceback.print_exc()


class _Connection:
    """One client's connection. Its `_receive` and `_send` are ASGI's."""

    def __init__(self, stream: trio.SocketStream) -> None:
        self._stream = stream
        self._http = h11.Connection(h11.SERVER)
        self._is_head = False

    async def answer_one(self, app: ASGIApp) -> bool:
        """Returns whether another request may follow."""
        try:
            request = await self._next_event()
        except h11.RemoteProtocolError as error:
            headers = [("content-length", "0"), ("connection", "close")]
            await self._write(h11.Response(status_code=error.error_status_hint, headers=headers))
            return False
        if not isinstance(request, h11.Request):
            return False
        self._is_head = request.method == b"HEAD"
        await app(_scope(request), self._receive, self._send)
        # A body that the application has not read. Closing on it would lose the answer.
        with trio.fail_after(_PATIENCE):
            while self._http.their_state is h11.SEND_BODY:
                await self._next_event()
        if self._http.our_state is self._http.their_state is h11.DONE:
            self._http.start_next_cycle()
            return True
        return False

    async def _receive(self) -> Message:
        if self._http.they_are_waiting_for_100_continue:
            await self._write(h11.InformationalResponse(status_code=100, headers=[]))
        if self._http.their_state is not h11.SEND_BODY:
            await trio.sleep_forever()
        event = await self._next_event()
        body = bytes(event.data) if isinstance(event, h11.Data) else b""
        return {"type": "http.request", "body": body, "more_body": isinstance(event, h11.Data)}

    async def _send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            await self._write(
                h11.Response(status_code=message["status"], headers=message["headers"])
            )
            return
        body = b"" if self._is_head else message.get("body", b"")
        for start in range(0, len(body), _PIECE):
            await self._write(h11.Data(body[start : start + _PIECE]))
        if not message.get("more_body"):
            await self._write(h11.EndOfMessage())

    async def _next_event(self) -> h11.Event:
        with trio.fail_after(_PATIENCE):
            while (event := self._http.next_event()) is h11.NEED_DATA:
                self._http.receive_data(await self._stream.receive_some())
        return cast(h11.Event, event)

    async def _write(self, event: h11.Event) -> None:
        with trio.fail_after(_PATIENCE):
            await self._stream.send_all(self._http.send(event) or b"")


def _scope(request: h11.Request) -> Scope:
    path, _, query = request.target.partition(b"?")
    return {
        "type": "http",
        "asgi": {"version": "3.0", "spec_version": "2.4"},
        "http_version": request.http_version.decode(),
        "method": request.method.decode(),
        "scheme": "http",
        "path": unquote(path),
        "raw_path": path,
        "query_string": query,
        "headers": list(request.headers),
    }
