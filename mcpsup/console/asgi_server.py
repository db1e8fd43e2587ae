"""Serving an ASGI application with Hypercorn, one connection at a time.

`hypercorn.trio.serve` is not used, since one client can harm all others there: a malformed upgrade
to HTTP/2 ends it, and it cannot be cancelled while a client leaves an answer unread. The classes
that it is made of are not documented, so pyproject.toml allows only one minor release.
"""

from functools import partial
from typing import Any, Final, cast

import trio
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.config import Config
from hypercorn.trio.tcp_server import TCPServer
from hypercorn.trio.worker_context import WorkerContext
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_KEEP_ALIVE: Final = 60  # seconds
_PATIENCE: Final = 300  # for a request and its answer together


async def serve(app: ASGIApp, listener: trio.SocketListener) -> None:
    config = Config.from_mapping(keep_alive_timeout=_KEEP_ALIVE, include_server_header=False)
    await trio.serve_listeners(partial(_serve_client, app, config), [listener])


async def _serve_client(app: ASGIApp, config: Config, stream: trio.SocketStream) -> None:
    async def answer(scope: Scope, receive: Receive, send: Send) -> None:
        nursery.cancel_scope.relative_deadline = _PATIENCE
        if scope["type"] == "http":
            await _answer_after_body(app, scope, receive, send)
        else:
            await send({"type": "websocket.close"})

    wrapped = ASGIWrapper(cast(Any, answer))
    server = TCPServer(wrapped, config, cast(Any, WorkerContext(None)), {}, cast(Any, stream))
    try:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_close_when_cancelled, stream)
            await server.run()
            nursery.cancel_scope.cancel()
    except* Exception:
        pass  # a client's broken protocol. Hypercorn has logged any error of the application


async def _close_when_cancelled(stream: trio.SocketStream) -> None:
    """Hypercorn shields its writes, so only this ends one that a client does not read."""
    async with stream:
        await trio.sleep_forever()


async def _answer_after_body(app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
    """Discard what the application has not read, or Hypercorn would wait for ever to hand it on."""
    has_more = True

    async def receive_noting_end() -> Message:
        nonlocal has_more
        message = await receive()
        has_more = message.get("more_body", False)
        return message

    async def send_after_end(message: Message) -> None:
        while has_more:
            await receive_noting_end()
        await send(message)

    await app(scope, receive_noting_end, send_after_end)
