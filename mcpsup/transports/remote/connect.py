"""Opening the right transport for a URL."""

import contextlib
from collections.abc import AsyncIterator
from functools import partial

from mcpsup.config.model import ServerConfig
from mcpsup.transports.base import Receiver
from mcpsup.transports.remote.base import RemoteTransport
from mcpsup.transports.remote.endpoint import open_endpoint
from mcpsup.transports.remote.guard import Guard
from mcpsup.transports.remote.sse import SseTransport
from mcpsup.transports.remote.streamable import StreamableTransport


@contextlib.asynccontextmanager
async def connect(
    config: ServerConfig, receiver: Receiver, old_style: dict[str, str], guard: Guard | None = None
) -> AsyncIterator[RemoteTransport]:
    """A URL without a type is Streamable HTTP, or HTTP+SSE for as long as it is in `old_style`."""
    async with open_endpoint(config, guard) as endpoint:
        if config.type == "ws":
            # Its libraries are slow to import, and few servers need them.
            from mcpsup.transports.remote.websocket import WebSocketTransport

            yield WebSocketTransport(endpoint, receiver)
        elif config.type == "sse" or (not config.type and config.url in old_style):
            yield SseTransport(endpoint, receiver, partial(old_style.pop, config.url, ""))
        else:
            fall_back = None if config.type else partial(old_style.__setitem__, config.url)
            yield StreamableTransport(endpoint, receiver, fall_back)
