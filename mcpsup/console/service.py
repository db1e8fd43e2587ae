"""Putting the console on a loopback port."""

import contextlib
import secrets
from collections.abc import AsyncIterator

import trio

from mcpsup.addresses import is_loopback
from mcpsup.console import api, asgi_server
from mcpsup.console.guard import Guard
from mcpsup.errors import ConfigError, Error
from mcpsup.nurseries import open_plain_nursery
from mcpsup.text import quoted


@contextlib.asynccontextmanager
async def open_console(host: str, port: int) -> AsyncIterator[str]:
    """Serve for the length of the block. Gives the address, which has a fresh token."""
    if not is_loopback(host):
        raise ConfigError(
            f"the console listens only on loopback, which {quoted(host)} is not. "
            "To reach it from another machine, forward its port with `ssh -L`."
        )
    host = "127.0.0.1" if host == "localhost" else host
    shown = f"[{host}]" if ":" in host else host
    try:
        [listener] = await trio.open_tcp_listeners(port, host=host)
    except OSError as error:
        advice = "Choose another with --listen."
        raise Error(f"cannot listen on {shown}:{port}: {error.strerror}. {advice}") from None
    token = secrets.token_urlsafe(32)
    async with listener, open_plain_nursery() as nursery:
        nursery.start_soon(asgi_server.serve, Guard(api.application(nursery), token), listener)
        yield f"http://{shown}:{listener.socket.getsockname()[1]}/?token={token}"
        nursery.cancel_scope.cancel()
