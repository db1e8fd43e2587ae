"""Finding a server's authorization server, and checking that both are who they should be."""

import functools
import re
from typing import Any
from urllib.parse import urlsplit

import attrs
import httpx

from mcpsup.addresses import as_http, is_loopback, origin, shown
from mcpsup.auth.web import fetch
from mcpsup.errors import LoginFailed
from mcpsup.protocol.codec import Json
from mcpsup.text import quoted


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

    def endpoint(self, name: str) -> str:
        url = self.metadata.get(f"{name}_endpoint")
        return require_safe(url, self.resource) if url else ""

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
        'network, give "tokenUrl", and "authorizationUrl" for a login in the browser, under "auth".'
    )


async def discover(http: httpx.AsyncClient, server_url: str, metadata_url: str) -> Authority:
    url = canonical(server_url)
    base, path = _split(url)
    well_known = f"{base}/.well-known/oauth-protected-resource"
    stated = [require_safe(metadata_url, url)] if metadata_url else []
    places = [*stated, well_known + path, well_known]
    about = await _first(http, places, "authorization_servers", url)
    resource = str(about.get("resource") or url)
    if origin(resource) != origin(url) or not f"{path}/".startswith(f"{_split(resource)[1]}/"):
        raise LoginFailed(f"the server's metadata is for {quoted(resource)}, not for {quoted(url)}")

    # Before 2025-06-18 there was no such metadata, and the server was its own authority.
    issuer = require_safe([*texts(about.get("authorization_servers")), base][0], url)
    metadata = await _first(http, _metadata_urls(issuer), "token_endpoint", url)
    if not metadata:
        raise LoginFailed(
            f'{quoted(issuer)} publishes no OAuth metadata. Give "tokenUrl", and '
            '"authorizationUrl" for a login in the browser, under "auth".'
        )
    stated_issuer = str(metadata.get("issuer"))
    if stated_issuer.removesuffix("/") != issuer.removesuffix("/"):
        raise LoginFailed(
            f"the metadata of {quoted(issuer)} names the issuer {quoted(stated_issuer)}"
        )
    return Authority(stated_issuer, resource, metadata, texts(about.get("scopes_supported")))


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
    check = functools.partial(require_safe, server_url=server_url)
    for url in dict.fromkeys(urls):
        status, document = await fetch(http, "GET", url, check_redirect=check)
        if status == 200 and document.get(needed):
            return document
    return {}
