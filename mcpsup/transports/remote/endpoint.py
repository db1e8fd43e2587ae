"""A remote server's URL, with all that is the same for every request to it."""

import base64
import contextlib
import functools
import ssl
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from typing import Any, Final

import httpx
import trio

from mcpsup import storage
from mcpsup.addresses import as_http, name_for, origin, shown
from mcpsup.auth.discovery import Challenge
from mcpsup.auth.grants import NoToken
from mcpsup.auth.tokens import TokenSource
from mcpsup.auth.web import reason
from mcpsup.config import placeholders
from mcpsup.config.model import ServerConfig
from mcpsup.errors import LoginFailed
from mcpsup.nurseries import open_plain_nursery
from mcpsup.protocol import client_info, codec, messages, revisions
from mcpsup.text import printable, shorten, summary
from mcpsup.transports.base import Failure, LaunchFailed, LoginNeeded, Unanswered
from mcpsup.transports.redaction import Redactor
from mcpsup.transports.remote import statuses, tls
from mcpsup.transports.remote.guard import Guard, NoProcess
from mcpsup.transports.remote.http_client import HttpClient

POST_HEADERS: Final = {
    "content-type": "application/json",
    "accept": "application/json, text/event-stream",
}

_MAX_REDIRECTS: Final = 5
_QUOTED: Final = 64 * 1024  # enough to hold any secret whole, so that it is found
_MAX_PAUSE: Final = 30
_FIXED_TOKEN: Final = '{"Authorization": "Bearer ${TOKEN}"}'


class Unreachable(LaunchFailed):
    """The server did not accept a request, and will accept no other on this connection."""


class Denied(Unreachable):
    """A 401 that no token of ours gets past. It may hold for this one request only."""


class Delivery:
    """Whether the server may have accepted one request. It is True only from the first byte on."""

    def __init__(
        self, on_life: Callable[[], None] = lambda: None, *, is_call: bool = False
    ) -> None:
        self.accepted = False
        self.is_call = is_call  # and so may have effects, unlike a handshake, probe or listing
        self.on_life = on_life

    async def trace(self, event: str, info: dict[str, Any]) -> None:
        if event.endswith("send_request_headers.started") and info["request"].method != b"CONNECT":
            self.accepted = True


class Endpoint:
    """Makes HTTP requests to one server, with its headers, its TLS settings and its token."""

    def __init__(
        self,
        config: ServerConfig,
        http: HttpClient,
        tls: ssl.SSLContext,
        nursery: trio.Nursery,
        guard: Guard | None = None,
    ) -> None:
        self.guard = guard
        self.config = config
        self.http = http
        self.tls = tls
        address = httpx.URL(as_http(config.url))
        self.url = str(address.copy_with(userinfo=b""))
        self._headers = {name.lower(): value for name, value in config.headers.items()}
        if address.userinfo:
            self._headers.setdefault("authorization", basic_credentials(address))
        if config.auth is not None:
            self._headers.pop("authorization", None)
        # Without any credentials, a stored login is used, and a 401 asks for one.
        is_fixed = "authorization" in self._headers
        self.tokens = None if is_fixed else TokenSource(config, http, self._hint, nursery)
        self._redactor = Redactor(config, {})
        # Where redirects have led the handshake or a probe. Calls then go straight there.
        self._moved: dict[tuple[str, str], str] = {}
        self._parse_url = functools.lru_cache(_MAX_REDIRECTS + 1)(httpx.URL)
        url = shown(config.unfilled.url)
        self.shown = self.redact(placeholders.as_written(url) if config.secrets else url)

    def redact(self, text: str) -> str:
        return printable(self._redactor(text, self.tokens.secrets if self.tokens else ()))

    def headers(self, token: str | None) -> dict[str, str]:
        return self._headers | ({"authorization": f"Bearer {token}"} if token else {})

    async def token(self) -> str | None:
        with self._getting_token():
            return await self.tokens.current() if self.tokens else None

    async def after_refusal(
        self, status: int, header: str, token: str | None, *, retried: bool
    ) -> str:
        """After a 401, or a 403 for want of scope: another token, or else why there is none."""
        if self.tokens is not None:
            with self._getting_token():
                if not self.tokens.needs_user:
                    await self.tokens.note(Challenge.parse(header))
                can_help = not retried and (status == 401 or not self.tokens.needs_user)
                if can_help and (fresh := await self.tokens.renew(token)):
                    return fresh
                await self.tokens.note(Challenge.parse(header))
        cause = f"{self.shown} refused the credentials (HTTP {status})"
        if self.tokens is None or not self.tokens.needs_user:
            remedy = 'Check "headers" and "auth".'
            if status == 403:
                raise Unanswered("needs_auth", f"{cause}. {remedy}")
            raise Denied(Failure(cause=cause, remedy=remedy))
        remedy = printable(_how_to_log_in(self.config.unfilled))
        if status == 403:
            scope = shorten(self.redact(Challenge.parse(header).scope), 200)
            raise Unanswered("needs_auth", f'{self.shown} needs the scope "{scope}". {remedy}')
        cause = f"{self.shown} needs a login"
        if not (token or self.config.auth or Challenge.parse(header).metadata_url):
            # Nothing says that it has OAuth at all.
            cause += " or a token"
            remedy = f'A fixed token goes in "headers", as {_FIXED_TOKEN}. For a login: {remedy}'
        raise Denied(LoginNeeded(cause=cause, remedy=remedy))

    @contextlib.asynccontextmanager
    async def request(
        self,
        method: str,
        headers: Mapping[str, str],
        *,
        url: str | None = None,
        content: bytes | None = None,
        delivery: Delivery | None = None,
    ) -> AsyncIterator[httpx.Response]:
        """The response, after tokens, redirects and Retry-After have been seen to.

        A call is sent again only after a status that proves its refusal. Any other is handed over.
        Raises Unreachable or Unanswered; or httpx.HTTPError if the exchange broke off.
        """
        first, delivery = url or self.url, delivery or Delivery()
        url = self.location(method, first)
        token, retried, redirects, pause = await self.token(), False, 0, 0.5
        while True:
            response = await self._send(
                method, url, self.headers(token) | dict(headers), content, delivery
            )
            try:
                status, said = response.status_code, response.headers
                is_refused = statuses.proves_refusal(status, said)
                may_repeat = is_refused or not delivery.is_call
                delivery.accepted = not (is_refused or (may_repeat and response.is_redirect))
                denied = statuses.wants_other_token(status, said)
                wait = may_repeat and statuses.retry_after(status, said, pause)
                if not (denied or wait or (may_repeat and response.has_redirect_location)):
                    is_page = "html" in said.get("content-type", "")
                    if redirects and method == "POST" and response.is_success and not is_page:
                        self._moved[method, first] = url
                    yield response
                    return
            finally:
                await response.aclose()
                # Its stream points back to it, and that cycle would keep the request's body alive.
                response.stream = httpx.ByteStream(b"")
            if denied:
                challenge = said.get("www-authenticate", "")
                token = await self.after_refusal(status, challenge, token, retried=retried)
                retried = True
            elif wait:
                await _wait(wait, delivery)
                token, pause = await self.token(), min(2 * pause, _MAX_PAUSE)
            else:
                redirects += 1
                url = self.redirect(url, status, said, redirects)

    def location(self, method: str, url: str) -> str:
        """Where a request for `url` is sent."""
        return self._moved.get((method, url), url)

    async def challenge(self) -> Challenge:
        """What the server asks of a client that has no token."""
        hello = {
            "protocolVersion": revisions.LEGACY[0],
            "capabilities": {},
            "clientInfo": client_info.current.get(),
        }
        body = codec.encode(messages.request(0, "initialize", hello))
        try:
            response = await self._send(
                "POST", self.url, self.headers(None) | POST_HEADERS, body, Delivery()
            )
        except httpx.HTTPError as error:
            raise Unreachable(self.failure("broke off", error)) from None
        await response.aclose()
        return Challenge.parse(response.headers.get("www-authenticate", ""))

    async def _hint(self) -> Challenge:
        """If the server cannot be asked, the request that needs the token will say why."""
        with contextlib.suppress(Unreachable):
            return await self.challenge()
        return Challenge()

    def failure(self, what: str, error: BaseException) -> Failure:
        why = self.redact(reason(error))
        remedy = tls.remedy_for(why) or (
            "Check that the server is running, and the URL and any proxy."
        )
        return Failure(cause=f"{self.shown} {what}: {why}", remedy=remedy)

    def describe_redirect(self, response: httpx.Response) -> str:
        target = shorten(self.redact(shown(response.headers["location"])), 200)
        return f"{self.shown} answered HTTP {response.status_code}, a redirect to {target}"

    def describe(self, status: int, content_type: str, body: bytes) -> str:
        """An answer that is no MCP. A web page is named, not quoted."""
        text = body[:_QUOTED].decode(errors="replace").strip()
        phrase = httpx.codes.get_reason_phrase(status)
        said = f"{self.shown} answered HTTP {status} {phrase}".rstrip()
        if "html" in content_type or text.startswith("<"):
            return f"{said} with a web page"
        return f"{said}: {summary(self.redact(' '.join(text.splitlines())), 200)}" if text else said

    async def _send(
        self,
        method: str,
        url: str,
        headers: dict[str, str],
        content: bytes | None,
        delivery: Delivery,
    ) -> httpx.Response:
        request = self.http.prepare(method, self._parse_url(url), headers, content, delivery.trace)
        try:
            return await self.http.send(request, stream=True)
        except (httpx.HTTPError, ssl.SSLError) as error:
            if delivery.accepted:
                raise httpx.TransportError(reason(error)) from None
            raise Unreachable(self.failure("cannot be reached", error)) from None

    def redirect(self, url: str, status: int, headers: httpx.Headers, redirects: int) -> str:
        """Where to go next, if we may."""
        target = ""
        with contextlib.suppress(httpx.InvalidURL):
            target = as_http(str(httpx.URL(url).join(headers["location"])))
        if origin(target) == origin(self.url) and redirects <= _MAX_REDIRECTS and status != 303:
            return target
        cause = f"{self.shown} redirects to {shorten(self.redact(shown(target)), 200)}"
        remedy = 'Credentials stay within one origin. If that address is right, give it as "url".'
        raise Unreachable(Failure(cause=cause, remedy=remedy))

    @contextlib.contextmanager
    def _getting_token(self) -> Iterator[None]:
        try:
            yield
        except LoginFailed as error:
            said, remedy = error.parts if isinstance(error, NoToken) else (str(error), "")
            cause = f"no token for {self.shown}: {self.redact(said)}"
            raise Unreachable(Failure(cause=cause, remedy=remedy or 'Check "auth".')) from None


def basic_credentials(url: httpx.URL) -> str:
    return "Basic " + base64.b64encode(f"{url.username}:{url.password}".encode()).decode()


async def _wait(seconds: float, delivery: Delivery) -> None:
    """A server that has asked for time is not hung while it has it."""
    with trio.move_on_after(seconds):
        while True:
            delivery.on_life()
            await trio.sleep(0.1)


@contextlib.asynccontextmanager
async def open_endpoint(
    config: ServerConfig, guard: Guard | None = None
) -> AsyncIterator[Endpoint]:
    if guard is None and config.is_local_http:
        guard = NoProcess()
    try:
        context = tls.client_context(config.ca_file)
    except OSError as error:
        cause = f"the CA certificates cannot be read: {printable(str(error))}"
        raise LaunchFailed(
            Failure(cause=cause, remedy='Check "caFile" and SSL_CERT_FILE.')
        ) from None
    with _usable():
        http = HttpClient(config, context, guard)
    async with http, open_plain_nursery() as nursery:
        with _usable():
            endpoint = Endpoint(config, http, context, nursery, guard)
        http.start_closing_idle_connections(nursery)
        yield endpoint
        # Shielded, so that a caller who has been cancelled meanwhile keeps the block's result.
        nursery.cancel_scope.shield = True
        nursery.cancel_scope.cancel()


@contextlib.contextmanager
def _usable() -> Iterator[None]:
    try:
        yield
    except (ValueError, ImportError, httpx.InvalidURL) as error:
        cause = f"its URL or its proxy cannot be used ({type(error).__name__})"
        remedy = "Check the URL. A proxy, also from ALL_PROXY, must be http:// or https://."
        raise LaunchFailed(Failure(cause=cause, remedy=remedy)) from None


def _how_to_log_in(config: ServerConfig) -> str:
    if config.file is not None:
        return f"Run: {storage.command('login', '-c', str(config.file), config.name)}"
    if config.name != name_for(config.url):
        return "Use the supervisor's login(), the library's form of `mcpsup login`."
    is_whole = shown(config.url) == config.url
    return f"Run: {storage.command('login', config.url if is_whole else 'URL')}"
