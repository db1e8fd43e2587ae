"""The listening sidecar inside the test's own process, where its limits can be shortened."""

import contextlib

import httpx
import trio

from mcpsup.observe.streams import Broadcast
from mcpsup.sidecar.http import listener
from tests.support.memory import open_memory_gateway
from tests.support.processes import IS_MACOS

ACCEPT = {"accept": "application/json, text/event-stream"}


@contextlib.asynccontextmanager
async def listening(server, **options):
    """Serves an in-memory server as "a" on a real port. Gives an HTTP client, once it is ready."""

    def open_gateway(client):
        return open_memory_gateway({"a": server}, client, broadcast)

    broadcast, stop = Broadcast(), trio.CancelScope()
    events = broadcast.subscribe("info")
    options.setdefault("allow_any_user", IS_MACOS)  # which cannot tell a client's account
    where = listener.ListenOptions(host="127.0.0.1", port=0, drain_timeout=0, **options)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(listener.serve_http, open_gateway, stop, None, where)
        seen = {}
        while not {"listening", "startup_progress"} <= seen.keys():
            event = await anext(events)
            seen[event.name] = event
        url = seen["listening"].url.removesuffix("/mcp")
        # Without TLS there is nothing to verify, and loading the certificates is slow.
        async with httpx.AsyncClient(base_url=url, headers=ACCEPT, verify=False) as http:
            yield http
        stop.cancel()
    assert "warned" not in [*seen, *[event.name async for event in events]]


async def dial(http, data):
    """A new connection to the same port, on which `data` has been sent."""
    stream = await trio.open_tcp_stream("127.0.0.1", http.base_url.port)
    await stream.send_all(data)
    return stream
