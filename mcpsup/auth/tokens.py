"""Having a good token at hand for each request to one server. Nothing here involves the user."""

import contextlib
import math
from collections.abc import Awaitable, Callable
from typing import Final

import attrs
import httpx
import trio

from mcpsup.auth import grants
from mcpsup.auth.discovery import Challenge, discover, require_safe
from mcpsup.auth.store import Login, LoginStore
from mcpsup.config.model import AuthConfig, ServerConfig
from mcpsup.errors import LoginFailed
from mcpsup.text import seconds

# After an early refresh has failed, while the old token still works.
_RETRY_PAUSE: Final = 5
_FAILURE_SHARED: Final = 0.25
_MAX_SHIELD: Final = 15
_EARLY_WAIT: Final = 1


def union(*scopes: str) -> str:
    return " ".join(dict.fromkeys(" ".join(scopes).split()))


class TokenSource:
    """Supplies one server's access token, and renews it. Raises LoginFailed if that fails."""

    def __init__(
        self,
        config: ServerConfig,
        http: httpx.AsyncClient,
        challenge: Callable[[], Awaitable[Challenge]],
        nursery: trio.Nursery,
    ) -> None:
        self._challenge = challenge
        self._nursery = nursery
        self._server = config
        self._config = config.auth or AuthConfig()
        self._http = http
        self._store = LoginStore(config)
        self._stamp: object = None
        self._login = Login()
        self._lock = trio.Lock()
        self._retry_at = self._failed_until = -math.inf
        self._failure: tuple[str, ...] = ()
        self.needs_user = self._config.flow == "authorization_code"

    @property
    def secrets(self) -> list[str]:
        return [self._login.access_token, self._login.refresh_token, self._login.client_secret]

    async def current(self) -> str | None:
        """The token to send, or None if there is none without a login."""
        self._reload()
        if not self._login.is_usable:
            if self._login.refresh_token or not self.needs_user:
                await self.renew(self._login.access_token)
        elif not self._login.is_fresh and trio.current_time() >= self._retry_at:
            self._retry_at, done = math.inf, trio.Event()
            self._nursery.start_soon(self._renew_early, done)
            with trio.move_on_after(_EARLY_WAIT):
                await done.wait()
        return self._login.access_token or None

    async def _renew_early(self, done: trio.Event) -> None:
        """Renew in the background. The old token still works, so no call need wait for this."""
        with contextlib.suppress(LoginFailed):
            await self.renew(self._login.access_token)
        self._retry_at = trio.current_time() + (0 if self._login.is_fresh else _RETRY_PAUSE)
        done.set()

    async def renew(self, stale: str | None) -> str | None:
        """A token other than `stale`, if one can be had. Many callers cause one request."""
        limit = self._server.connect_timeout
        with trio.move_on_after(limit):
            async with self._lock:
                self._reload()
                if self._login.access_token == (stale or ""):
                    await self._request_token()
                return None if self._login.access_token in ("", stale) else self._login.access_token
        raise LoginFailed(f"the authorization server gave no answer in {seconds(limit)}")

    async def note(self, challenge: Challenge) -> None:
        """Keep what the server asked for, for the next grant or login, in whichever process."""
        async with contextlib.AsyncExitStack() as stack:
            login = self._login
            if self.needs_user:
                with contextlib.suppress(OSError):
                    login = await stack.enter_async_context(self._store.editing())
            login.wanted_scope = union(login.wanted_scope, challenge.scope)
            login.metadata_url = challenge.metadata_url or login.metadata_url

    async def _request_token(self) -> None:
        """Request a token. Shortly after a failure, raise that again without a request."""
        if trio.current_time() < self._failed_until:
            raise grants.NoToken(*self._failure)
        try:
            await (self._refresh() if self.needs_user else self._grant())
        except LoginFailed as error:
            self._failure = error.parts if isinstance(error, grants.NoToken) else (str(error),)
            self._failed_until = trio.current_time() + _FAILURE_SHARED
            raise

    def _reload(self) -> None:
        if self.needs_user and (stamp := self._store.stamp()) != self._stamp:
            try:
                self._stamp, self._login = stamp, self._store.read()
            except OSError as error:
                raise LoginFailed(f"the stored login cannot be read: {error}") from None

    async def _refresh(self) -> None:
        if not self._login.refresh_token:
            return
        try:
            async with self._store.editing() as login:
                # Otherwise another process has been quicker, and the token may be good for one use.
                if login.access_token == self._login.access_token and login.refresh_token:
                    await self._spend_refresh_token(login)
        except OSError as error:
            raise LoginFailed(f"the login cannot be stored: {error}") from None
        self._login = attrs.evolve(login)

    async def _spend_refresh_token(self, login: Login) -> None:
        if login.token_url != self._config.token_url:  # a stored address is held to the same rule
            require_safe(login.token_url, self._server.url)
        grant = {"grant_type": "refresh_token", "refresh_token": login.refresh_token}
        # Shielded: once the old token is spent, the answer is the only copy of the new one.
        with trio.move_on_after(min(_MAX_SHIELD, self._server.connect_timeout), shield=True):
            try:
                await grants.request_token(self._http, self._config, login, grant)
            except grants.GrantRefused as refusal:
                if refusal.code == "invalid_client" and self._config.client_secret:
                    raise  # no new login would help, and this one is good with the right secret
                login.refresh_token = ""
                if refusal.code == "invalid_client":
                    login.client_id = login.client_secret = ""
            return
        raise LoginFailed("the authorization server gave no answer to a refresh")

    async def _grant(self) -> None:
        config, login = self._config, self._login
        if login.refresh_token:
            stale = login.access_token
            await self._spend_refresh_token(login)
            if login.access_token != stale:
                return
        login.client_id, login.resource = config.client_id, config.resource or ""
        login.token_url = config.token_url or login.token_url
        scope = config.scope
        if not config.token_url:
            challenge = await self._challenge()
            metadata_url = challenge.metadata_url or login.metadata_url
            authority = await discover(self._http, self._server.url, metadata_url, config)
            scope = scope or challenge.scope or " ".join(authority.scopes)
            if login.issuer not in ("", authority.issuer):
                raise LoginFailed("the server now names another authorization server")
            login.issuer, login.token_url = authority.issuer, authority.endpoint("token")
            login.client_auth_method = grants.auth_method(config, authority)
            login.resource = config.resource or authority.resource
        grant = {"grant_type": config.flow, "scope": union(scope, login.wanted_scope)}
        if config.flow == "password":
            grant |= {"username": config.username, "password": config.password}
        await grants.request_token(self._http, config, login, grant)
