"""Small facts about hosts and URLs."""

import functools
import ipaddress
from urllib.parse import urlsplit

_DEFAULT_PORTS = {"http": 80, "https": 443}


@functools.lru_cache(32)  # asked of every request
def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def host_and_port(text: str) -> tuple[str, int]:
    """Read a `--listen` value."""
    host, _, port = text.rpartition(":")
    if not (port.isascii() and port.isdigit() and len(port) <= 5 and int(port) <= 65535):
        raise ValueError("expected PORT or HOST:PORT")
    return host.strip("[]") or "127.0.0.1", int(port)


def as_http(url: str) -> str:
    """A WebSocket's URL is that of the HTTP request which opens it."""
    return f"http{url[2:]}" if url.lower().startswith("ws") else url


@functools.lru_cache(32)
def origin(url: str) -> tuple[str, str, int | None] | None:
    try:
        parts = urlsplit(as_http(url))
        port = parts.port or _DEFAULT_PORTS.get(parts.scheme)
    except ValueError:
        return None
    return (parts.scheme, parts.hostname, port) if parts.scheme and parts.hostname else None


def shown(url: str) -> str:
    """A URL without its password and its query, where keys often are."""
    scheme, slashes, rest = url.partition("#")[0].partition("?")[0].partition("://")
    authority, slash, path = rest.partition("/")
    return scheme + slashes + authority.rpartition("@")[2] + slash + path


def is_url(text: str) -> bool:
    return text.lower().startswith(("http://", "https://", "ws://", "wss://"))


def name_for(url: str) -> str:
    """The name of a server that has no config: the same for `wrap` as for `login`."""
    try:
        return urlsplit(url).hostname or "server"
    except ValueError:
        return "server"
