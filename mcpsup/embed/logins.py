"""Logging in to a remote server and out again, for the library and the command line."""

import contextlib
import webbrowser
from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING

import trio

from mcpsup.config.model import ServerConfig
from mcpsup.embed.callbacks import invoke
from mcpsup.errors import ConfigError, LoginFailed
from mcpsup.text import printable

if TYPE_CHECKING:
    from mcpsup.transports.remote.endpoint import Endpoint

OnUrl = Callable[[str], object]


async def open_browser(url: str) -> None:
    await trio.to_thread.run_sync(webbrowser.open, url, abandon_on_cancel=True)


async def login(config: ServerConfig, on_url: OnUrl | None) -> None:
    from mcpsup.auth.login import in_time, log_in

    async def visit(url: str) -> str | None:
        ended_at = await invoke(on_url or open_browser, url)
        return ended_at if isinstance(ended_at, str) else None

    async with _reaching(config) as endpoint:
        if endpoint.tokens is None:
            raise LoginFailed('it has a fixed Authorization header. Remove that, or add "auth".')
        if not endpoint.tokens.needs_user:
            await endpoint.tokens.current()  # there is nothing to store, but it can be tried
            return
        with in_time(config.connect_timeout, endpoint.shown):
            challenge = await endpoint.challenge()
        await log_in(config, endpoint.http, challenge, visit)


async def logout(config: ServerConfig) -> bool:
    from mcpsup.auth.login import log_out

    async with _reaching(config) as endpoint:
        return await log_out(config, endpoint.http)


@contextlib.asynccontextmanager
async def _reaching(config: ServerConfig) -> AsyncIterator["Endpoint"]:
    # httpx is slow to import, and most supervisors never need it.
    from mcpsup.transports.base import LaunchFailed
    from mcpsup.transports.remote.endpoint import open_endpoint

    name = printable(config.name)
    if config.problem is not None:
        raise ConfigError(config.problem.message)
    if not config.url:
        raise ConfigError(f'{name}: only an enabled server with a "url" has a login')
    try:
        async with open_endpoint(config) as endpoint:
            yield endpoint
    except (LoginFailed, LaunchFailed, OSError) as error:
        raise LoginFailed(f"{name}: {error}") from None
