"""Routing by URI: who owns a resource, and aliases for a URI that two servers use."""

from collections.abc import Iterator, Mapping
from typing import Final
from urllib.parse import quote, unquote

from mcpsup.catalog import templates
from mcpsup.catalog.server_catalog import Entry, ServerCatalog
from mcpsup.protocol.revisions import RESOURCES, TEMPLATES, Kind

MAX_LINKS: Final = 10_000
_MAX_LINK_LENGTH: Final = 2048
_SCHEME: Final = "mcpsup://"
_SEVERAL: Final = "\0"  # in place of a server
WEB_SCHEMES: Final = ("http://", "https://")


def alias(server: str, uri: str) -> str:
    """A URI that always leads to `server`. It is a prefix, so it suits a template too."""
    return f"{_SCHEME}{quote(server, safe='', errors='replace')}/{uri}"


class ResourceTable:
    """A URI that a result has linked to stays with that server, whatever others list later."""

    def __init__(self, servers: Mapping[str, ServerCatalog]) -> None:
        self._servers = servers
        self._links: dict[str, str] = {}

    def entries(self, kind: Kind) -> Iterator[Entry]:
        taken: set[str] = set()
        for server, offered in self._servers.items():
            for uri, item in offered.items[kind].items():
                linker = self._links.get(uri)
                is_free = uri not in taken if linker is None else linker == server
                is_plain = is_free and self._aliased(uri) is None
                yield Entry(server, uri, uri if is_plain else alias(server, uri), item)
            taken.update(offered.items[kind])

    def find(self, uri: str) -> Entry | None:
        """The server that is named in the URI, linked to it, lists it, or has a template for it."""
        if entry := self._aliased(uri):
            return entry
        server = self._owner(uri)
        return Entry(server, uri, uri) if server and server in self._servers else None

    def guess(self, uri: str) -> Entry | None:
        """For a URI that nobody has mentioned: the only server that uses its scheme."""
        scheme = uri.partition(":")[0] + ":"
        users = [
            server
            for server, offered in self._servers.items()
            if any(
                key.startswith(scheme) for k in (RESOURCES, TEMPLATES) for key in offered.items[k]
            )
        ]
        return Entry(users[0], uri, uri) if len(users) == 1 else None

    def link(self, server: str, uri: str) -> str:
        """Note that a result of `server` mentions `uri`, and return the URI that leads back."""
        owner = self._owner(uri)
        if (
            owner
            and uri.startswith(WEB_SCHEMES)
            and not (self._lister(uri) or self._by_template(uri))
        ):
            # A web page, which the client can open itself. If two link to it, neither is asked.
            self._links[uri] = owner if owner == server else _SEVERAL
            return uri
        if owner not in (None, server) or uri.startswith(_SCHEME):
            return alias(server, uri)
        if len(self._links) < MAX_LINKS and len(uri) <= _MAX_LINK_LENGTH:
            self._links[uri] = server
        elif owner is None and len(self._servers) > 1:  # nothing else would lead back
            return alias(server, uri)
        return uri

    def is_linked(self, uri: str) -> bool:
        return uri in self._links

    def _owner(self, uri: str) -> str | None:
        return self._links.get(uri) or self._lister(uri) or self._by_template(uri)

    def _aliased(self, uri: str) -> Entry | None:
        name, slash, own = uri.removeprefix(_SCHEME).partition("/")
        is_alias = slash and uri.startswith(_SCHEME) and unquote(name) in self._servers
        return Entry(unquote(name), own, uri) if is_alias else None

    def _lister(self, uri: str) -> str | None:
        for server, offered in self._servers.items():
            if uri in offered.items[RESOURCES] or uri in offered.items[TEMPLATES]:
                return server
        return None

    def _by_template(self, uri: str) -> str | None:
        fits = [
            (fit, server)
            for server, offered in self._servers.items()
            for template in offered.items[TEMPLATES]
            if (fit := templates.fit(template, uri))
        ]
        # Of equals, max keeps the first, which is the first in the config.
        return max(fits, key=lambda pair: pair[0])[1] if fits else None
