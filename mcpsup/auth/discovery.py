"""Finding a server's authorization server, and checking that both are who they should be."""

import contextlib
import functools
import re
from typing import Any, Final
from urllib.parse import urljoin, urlsplit

import attrs
import httpx

from mcpsup.addresses import as_http, is_loopback, origin, shown
from mcpsup.auth.web import fetch
from mcpsup.config.model import AuthConfig
from mcpsup.errors import LoginFailed
from mcpsup.protocol.codec import Json
from mcpsup.text import quoted

_NAME_ENDPOINTS: Final = (
    'give "tokenUrl", and "authorizationUrl" for a login in the browser, under "auth".'
)


@attrs.frozen
class Challenge:
    """What a `WWW-Authenticate` header asks for."""

    error: str = ""
    scope: str = ""
    metadata_url: str = ""

    @classmethod
    def parse(cls, header: str) -> "Challenge":
        pairs = re.findall(r'\b(\w++)\s*+=\s*+(?:"((?:[^"\\]|\\.)*+)"|([^\s,]++))', header[:8192])
        fields = {name.lower(): in_quotes or bare for name, in_quotes, bare in pairs}
        return cls(*(fields.get(name, "") for name in ("error", "scope", "resource_metadata")))


@attrs.frozen
class Authority:
    """An authorization server, as seen from one MCP server."""

    issuer: str
    resource: str
    metadata: Json
    scopes: list[str]  # those that the MCP server lists
    given_url: str  # the user's, on whose host plain HTTP is allowed
    is_guessed: bool = False  # it publishes no metadata, so its endpoints may not exist

    def endpoint(self, name: str) -> str:
        url = self.metadata.get(f"{name}_endpoint")
        return require_safe(url, self.given_url) if url else ""

    def lists(self, field: str, value: str) -> bool:
        return value in texts(self.metadata.get(field))


def texts(value: Any) -> list[str]:
    return [one for one in value if isinstance(one, str)] if isinstance(value, list) else []


def canonical(url: str) -> str:
    bare = shown(as_http(url))
    return bare.removesuffix("/") if urlsplit(bare).path == "/" else bare


def require_safe(url: Any, server_url: str) -> str:
    """Refuse a discovered address that would be reached in the clear.

    Plain HTTP passes only on loopback, or on the very host that the user gave as `http://`.
    """
    where = origin(url) if isinstance(url, str) and as_http(url) == url else None
    if where is not None:
        scheme, host, _ = where
        is_as_given = (origin(server_url) or ())[:2] == ("http", host)
        if scheme == "https" or (scheme == "http" and (is_loopback(host) or is_as_given)):
            return str(url)
    raise LoginFailed(
        f"the login would use {quoted(shown(str(url)))}, which is not HTTPS. If you trust that "
        f"network, {_NAME_ENDPOINTS}"
    )


async def discover(
    http: httpx.AsyncClient, server_url: str, metadata_url: str, config: AuthConfig
) -> Authority:
    url = canonical(server_url)
    about = await _resource_metadata(http, url, metadata_url)
    resource, scopes = str(about.get("resource") or url), texts(about.get("scopes_supported"))
    is_named = resource.removesuffix("/") == (config.resource or "").removesuffix("/")
    if not (is_named or _covers(resource, url)):
        raise LoginFailed(
            f"the server's metadata is for {quoted(resource)}, not for {quoted(url)}. "
            'If that is the same server, give it as "resource" under "auth".'
        )

    issuer = _issuer(about, url)
    metadata = await _first(http, _metadata_urls(issuer), "token_endpoint", url)
    if not metadata and not about:  # 2025-03-26 has default paths for this
        paths = {"authorization": "authorize", "token": "token", "registration": "register"}
        metadata = {f"{name}_endpoint": f"{issuer}/{path}" for name, path in paths.items()}
        return Authority(issuer, resource, metadata, scopes, url, is_guessed=True)
    if not metadata:
        raise LoginFailed(
            f"{quoted(issuer)} publishes no OAuth metadata. To use it, {_NAME_ENDPOINTS}"
        )
    stated_issuer = str(metadata.get("issuer"))
    if stated_issuer.removesuffix("/") != issuer.removesuffix("/"):
        raise LoginFailed(
            f"the metadata of {quoted(issuer)} names the issuer {quoted(stated_issuer)}. "
            f"If you trust it, {_NAME_ENDPOINTS}"
        )
    return Authority(stated_issuer, resource, metadata, scopes, url)


async def named_authority(
    http: httpx.AsyncClient, server_url: str, metadata_url: str, config: AuthConfig
) -> Authority:
    """The one whose endpoints the user has named. Its issuer is neither checked nor kept.

    Without a `clientId`, metadata is still read to learn where to register. It counts only if its
    token endpoint has the origin of the named one.
    """
    url, about = canonical(server_url), Json()
    if config.client_id:
        return Authority("", url, {}, [], config.token_url)
    issuers = [_split(config.token_url)[0]]
    with contextlib.suppress(LoginFailed):
        about = await _resource_metadata(http, url, metadata_url)
        issuers.insert(0, _issuer(about, url))
    stated = str(about.get("resource"))
    resource, scopes = stated if _covers(stated, url) else url, texts(about.get("scopes_supported"))
    for issuer in dict.fromkeys(issuers):
        with contextlib.suppress(LoginFailed):
            metadata = await _first(http, _metadata_urls(issuer), "token_endpoint", url)
            if origin(str(metadata.get("token_endpoint"))) == origin(config.token_url):
                return Authority("", resource, metadata, scopes, config.token_url)
    metadata = {"registration_endpoint": urljoin(config.token_url, "register")}
    return Authority("", resource, metadata, scopes, config.token_url, is_guessed=True)


async def _resource_metadata(http: httpx.AsyncClient, url: str, metadata_url: str) -> Json:
    base, path = _split(url)
    well_known = f"{base}/.well-known/oauth-protected-resource"
    stated = [require_safe(metadata_url, url)] if metadata_url else []
    places = [*stated, well_known + path, well_known]
    return await _first(http, places, "authorization_servers", url)


def _covers(resource: str, url: str) -> bool:
    is_same_origin = origin(resource) == origin(url)
    return is_same_origin and f"{_split(url)[1]}/".startswith(f"{_split(resource)[1]}/")


def _issuer(about: Json, url: str) -> str:
    """Before 2025-06-18 there was no resource metadata, and the server was its own authority."""
    return require_safe([*texts(about.get("authorization_servers")), _split(url)[0]][0], url)


def _split(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc}", parts.path.rstrip("/")


def _metadata_urls(issuer: str) -> list[str]:
    base, path = _split(issuer)
    return [
        f"{base}/.well-known/oauth-authorization-server{path}",
        f"{base}/.well-known/openid-configuration{path}",
        f"{base}{path}/.well-known/openid-configuration",
    ]


async def _first(http: httpx.AsyncClient, urls: list[str], needed: str, server_url: str) -> Json:
    """The first document that has the member `needed`. An outage does not count as its absence."""
    check, outage = functools.partial(require_safe, server_url=server_url), ""
    for url in dict.fromkeys(urls):
        status, document = await fetch(http, "GET", url, check_redirect=check)
        if status == 200 and document.get(needed):
            return document
        if status in (429, 502, 503, 504):
            outage = outage or f"{quoted(shown(url))} answered HTTP {status}. Try again later."
    if outage:
        raise LoginFailed(outage)
    return {}
