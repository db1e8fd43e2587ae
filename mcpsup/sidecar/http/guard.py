"""Who may come in: the Host and Origin checks, and the bearer token."""

import secrets
from typing import Final

import attrs

from mcpsup.addresses import is_loopback, origin
from mcpsup.sidecar.http.wire import Head, Refusal

_ANY: Final = "*"


@attrs.frozen
class Guard:
    token: str = attrs.field(repr=False)
    on_loopback: bool
    hosts: tuple[str, ...]
    origins: tuple[str, ...]

    def check_caller(self, head: Head) -> dict[str, str]:
        """Keep web pages out. Returns the CORS headers for one that has been let in by name."""
        # Elsewhere we cannot know our own names, and the token does this job.
        if self.on_loopback or self.hosts:
            where = origin(f"http://{head.headers.get('host', 'localhost')}")
            host = where[1] if where else None
            if not (is_loopback(host) or {host, _ANY} & {one.lower() for one in self.hosts}):
                raise Refusal(403, "this Host is not allowed; see --allow-host")
        page = head.headers.get("origin")
        if page is None:
            return {}
        where = origin(page)
        is_named = where is not None and where in map(origin, self.origins)
        if page.isascii() and (is_named or _ANY in self.origins):
            return {
                "access-control-allow-origin": page,
                "access-control-expose-headers": "mcp-session-id",
                "vary": "origin",
            }
        if where and where[0] in ("http", "https") and is_loopback(where[1]):
            return {}
        raise Refusal(403, "this Origin is not allowed; see --allow-origin")

    def check_token(self, head: Head) -> None:
        scheme, _, given = head.headers.get("authorization", "").partition(" ")
        is_right = secrets.compare_digest(given.strip().encode("latin-1"), self.token.encode())
        if self.token and not (is_right and scheme.lower() == "bearer"):
            raise Refusal(
                401, "the bearer token is missing or wrong", {"www-authenticate": "Bearer"}
            )
