"""Who may come in: the Host and Origin checks, and the bearer token or the client's account."""

import secrets
from typing import Final

import attrs
import trio

from mcpsup.addresses import is_loopback, origin
from mcpsup.platform.accounts import own_uid
from mcpsup.platform.networked_sandboxes import SANDBOXED, client_uid
from mcpsup.platform.peers import PeerLookup
from mcpsup.sidecar.http.errors import RequestRefused
from mcpsup.sidecar.http.parser import RequestHead

_ANY: Final = "*"


@attrs.frozen
class AccessGuard:
    """The checks on a request. Each raises RequestRefused, naming the setting that lifts it."""

    token: str = attrs.field(repr=False)
    on_loopback: bool
    hosts: tuple[str, ...]
    origins: tuple[str, ...]
    peers: PeerLookup | None = None  # set if only our own account and root are served

    async def identify(self, connection: trio.socket.SocketType) -> int | None:
        """The client's user id for `check_account`, where that needs one."""
        return None if self.peers is None else await client_uid(self.peers, connection)

    def check_account(self, uid: int | None) -> None:
        if uid == SANDBOXED:
            raise RequestRefused(
                403,
                "while a sandboxed server has the network, no client in a sandbox or a container "
                "is served. To serve one, start mcpsup with MCPSUP_TOKEN",
            )
        if self.peers is not None and uid not in (0, own_uid()):
            raise RequestRefused(
                403,
                "only the account that runs mcpsup is served. "
                "To serve others, start it with MCPSUP_TOKEN or --allow-any-user",
            )

    def check_caller(self, head: RequestHead) -> dict[str, str]:
        """Keep web pages out. Returns the CORS headers for one that has been let in by name."""
        # Elsewhere we cannot know our own names, and the token does this job.
        if self.on_loopback or self.hosts:
            where = origin(f"http://{head.headers.get('host', 'localhost')}")
            host = where[1] if where else None
            if not (is_loopback(host) or {host, _ANY} & {one.lower() for one in self.hosts}):
                raise RequestRefused(403, "this Host is not allowed; see --allow-host")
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
        raise RequestRefused(403, "this Origin is not allowed; see --allow-origin")

    def check_token(self, head: RequestHead) -> None:
        if not self.token:
            return
        scheme, _, given = head.headers.get("authorization", "").partition(" ")
        is_right = secrets.compare_digest(given.strip().encode("latin-1"), self.token.encode())
        if not (is_right and scheme.lower() == "bearer"):
            raise RequestRefused(
                401, "the bearer token is missing or wrong", {"www-authenticate": "Bearer"}
            )
