"""Logging in to a remote server and out again, for the library and the command line."""

import contextlib
import webbrowser
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Final, cast

import attrs
import trio

from mcpsup.addresses import is_url, shown
from mcpsup.auth import fetched_secrets, login_placeholders
from mcpsup.auth.store import Login, LoginStore
from mcpsup.config import placeholders, secret_places
from mcpsup.config.model import AuthConfig, ServerConfig
from mcpsup.errors import ConfigError, LoginFailed, NotFound
from mcpsup.library.callbacks import OnUrl, invoke
from mcpsup.text import printable, quoted, suggestion

if TYPE_CHECKING:
    from mcpsup.transports.base import FetchesSecrets
    from mcpsup.transports.remote.endpoint import Endpoint

_REVOCATION_WAIT: Final = 5


async def open_browser(url: str) -> None:
    await trio.to_thread.run_sync(webbrowser.open, url, abandon_on_cancel=True)


async def login(config: ServerConfig, on_url: OnUrl | None) -> None:
    from mcpsup.auth.login import in_time, log_in

    async def visit(url: str) -> str | None:
        ended_at = await invoke(on_url or open_browser, url)
        return ended_at if isinstance(ended_at, str) else None

    config = await _filled(config) if config.url else config
    async with _reaching(config) as endpoint:
        if endpoint.tokens is None:
            raise LoginFailed('it has a fixed Authorization header. Remove that, or add "auth".')
        if not endpoint.tokens.needs_user:
            await endpoint.tokens.current()  # there is nothing to store, but it can be tried
            return
        with in_time(config.connect_timeout, endpoint.shown):
            challenge = await endpoint.challenge()
        await log_in(config, endpoint.http, challenge, visit)


async def logout(server: ServerConfig | str) -> bool:
    """Forget every login stored under a server's name, and revoke each where that is offered.

    `server` is its entry, in whatever state; or, if there is none, its name or its URL. Returns
    whether there was a login. Raises NotFound for a name or URL that nothing was ever stored for.
    """
    entry = server if isinstance(server, ServerConfig) else ServerConfig(name=server)
    forgotten, errors = {}, []
    for store in _stores_of(server):
        try:
            forgotten[store] = await store.replace(Login())
        except OSError as error:
            errors.append(error)
    # Only now, so that no token stays on disk because the network is slow or the user gives up.
    async with trio.open_nursery() as nursery:
        for store, old in forgotten.items():
            nursery.start_soon(_revoke, entry, store, old)
    if errors:
        raise LoginFailed(f"{printable(entry.name)}: {errors[0]}")
    return any(old.access_token or old.refresh_token for old in forgotten.values())


def _stores_of(server: ServerConfig | str) -> list[LoginStore]:
    stores = LoginStore.every()
    if isinstance(server, ServerConfig):
        own = LoginStore(server)  # which is emptied even if it is too damaged to name its server
        others = [one for one in stores if one.server == server.name and one.path != own.path]
        return [own, *others] if own.stamp() else others
    wanted = shown(server) if is_url(server) else server
    if found := [one for one in stores if wanted in (one.server, one.url)]:
        return found
    advice = suggestion(wanted, {one.server for one in stores})
    raise NotFound(f"no login is stored for {quoted(wanted)}.{advice}")


async def _revoke(entry: ServerConfig, store: LoginStore, old: Login) -> None:
    if not old.revocation_url:
        return
    from mcpsup.auth.grants import revoke

    is_same_url = shown(entry.url) == store.url
    try:
        entry = await _filled(entry)
    except LoginFailed:
        return
    old = Login(**login_placeholders.restored(attrs.asdict(old), entry.secret_values))
    url = placeholders.fill(store.url, entry.secret_values)
    # The entry's client secret goes only to the authorization server that it was meant for.
    is_same_client = entry.auth and entry.auth.client_id == old.client_id
    auth = entry.auth if is_same_client and is_same_url else None
    route = attrs.evolve(entry, url=url, problem=None)  # with its proxy and its CA
    with (
        trio.move_on_after(min(_REVOCATION_WAIT, entry.connect_timeout)),
        contextlib.suppress(LoginFailed, ConfigError),
    ):
        async with _reaching(route) as endpoint:
            await revoke(endpoint.http, auth or AuthConfig(), old, url)


async def _filled(config: ServerConfig) -> ServerConfig:
    """With the values of its secrets, as for a start."""
    if not config.secrets:
        return config
    from mcpsup.transports.base import LaunchFailed
    from mcpsup.transports.launcher import open_launcher

    async with open_launcher() as launcher:
        try:
            values = await cast("FetchesSecrets", launcher).fetch_secrets(config)
            return secret_places.filled(config, values)
        except (LaunchFailed, ValueError) as error:
            why = error.failure if isinstance(error, LaunchFailed) else error
            raise LoginFailed(f"{printable(config.name)}: {why}") from None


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
        raise LoginFailed(f"{name}: {fetched_secrets.mask(str(error))}") from None
