"""Routing by URI: who owns a resource, and aliases for a URI that two servers use."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import Final
from urllib.parse import quote, unquote

from mcpsup.catalog import apps, templates
from mcpsup.catalog.server_catalog import Entry, ServerCatalog, position
from mcpsup.catalog.sorted_index import SortedIndex
from mcpsup.protocol.revisions import RESOURCES, TEMPLATES, TOOLS, Kind

MAX_LINKS: Final = 10_000
_MAX_LINK_LENGTH: Final = 2048
_SCHEME: Final = "mcpsup://"
_PAGE_ALIAS: Final = f"{apps.SCHEME}mcpsup/"  # hosts show a page only under this scheme
# What an alias starts with, and what that stands for at the start of the server's own URI.
_ALIASES: Final = {_PAGE_ALIAS: apps.SCHEME, _SCHEME: ""}
_SEVERAL: Final = "\0"  # in place of a server
WEB_SCHEMES: Final = ("http://", "https://")


def alias(server: str, uri: str) -> str:
    """A URI that always leads to `server`. It is a prefix, so it suits a template too."""
    start = _PAGE_ALIAS if uri.startswith(apps.SCHEME) else _SCHEME
    return f"{start}{quote(server, safe='', errors='replace')}/{uri.removeprefix(_ALIASES[start])}"


def _mentioned(offered: ServerCatalog, kind: Kind) -> Collection[str]:
    return offered.pages if kind is TOOLS else offered.items[kind]


class ResourceTable:
    """Finds the server that a resource's URI belongs to.

    A URI that a result has linked to stays with that server, whatever others list later. A tool's
    page counts as listed by the tool's server.
    """

    def __init__(self, servers: Mapping[str, ServerCatalog]) -> None:
        self._servers = servers
        self._links: dict[str, str] = {}
        self.reindex()

    def reindex(self) -> None:
        """Build the indexes from the servers' lists. It is needed after their order has changed."""
        self._listers = {kind: SortedIndex(position) for kind in (RESOURCES, TEMPLATES, TOOLS)}
        self._templates = SortedIndex[str](str)  # by their fixed start
        self._schemes: dict[str, Counter[str]] = {}  # how many URIs each server has in a scheme
        for offered in self._servers.values():
            for kind in self._listers:
                self.update(offered, kind, (), _mentioned(offered, kind))

    def update(
        self, offered: ServerCatalog, kind: Kind, old: Collection[str], new: Collection[str]
    ) -> None:
        """Note that a server's resources, templates or tools' pages changed from `old` to `new`."""
        listers = self._listers[kind]
        for uri in (uri for uri in old if uri not in new):
            listers.remove(uri, offered)
            if kind is TEMPLATES and not listers.get(uri):
                self._templates.remove(templates.fixed_start(uri), uri)
            self._count_scheme(offered.config.name, uri, -1)
        for uri in (uri for uri in new if uri not in old):
            if kind is TEMPLATES and not listers.get(uri):
                self._templates.add(templates.fixed_start(uri), uri)
            listers.add(uri, offered)
            self._count_scheme(offered.config.name, uri, 1)

    def entries(self, kind: Kind, offered: ServerCatalog) -> Iterator[Entry]:
        server, listers = offered.config.name, self._listers[kind]
        for uri, item in offered.items[kind].items():
            is_claimed = uri in self._links or self._listers[TOOLS].get(uri)
            is_free = self._owner(uri) == server if is_claimed else listers.get(uri)[0] is offered
            is_plain = is_free and self._aliased(uri) is None
            yield Entry(server, uri, uri if is_plain else alias(server, uri), item)

    def find(self, uri: str) -> Entry | None:
        """The server that is named in the URI, linked to it, lists it, or has a template for it."""
        if entry := self._aliased(uri):
            return entry
        server = self._owner(uri)
        return Entry(server, uri, uri) if server and server in self._servers else None

    def guess(self, uri: str) -> Entry | None:
        """For a URI that nobody has mentioned: the only server that uses its scheme."""
        users = self._schemes.get(uri.partition(":")[0], ())
        return Entry(next(iter(users)), uri, uri) if len(users) == 1 else None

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
        if owner not in (None, server) or uri.startswith(tuple(_ALIASES)):
            return alias(server, uri)
        if len(self._links) < MAX_LINKS and len(uri) <= _MAX_LINK_LENGTH:
            self._links[uri] = server
        elif owner is None and len(self._servers) > 1:  # nothing else would lead back
            return alias(server, uri)
        return uri

    def page(self, server: str, uri: str) -> str:
        """What `link` would return for the page of one of this server's tools."""
        is_plain = self._owner(uri) == server and not uri.startswith(_PAGE_ALIAS)
        return uri if is_plain else alias(server, uri)

    def is_linked(self, uri: str) -> bool:
        return uri in self._links

    def _owner(self, uri: str) -> str | None:
        return self._links.get(uri) or self._lister(uri) or self._by_template(uri)

    def _aliased(self, uri: str) -> Entry | None:
        for start, own_start in _ALIASES.items():
            if uri.startswith(start):
                name, slash, rest = uri.removeprefix(start).partition("/")
                if slash and unquote(name) in self._servers:
                    return Entry(unquote(name), own_start + rest, uri)
        return None

    def _lister(self, uri: str) -> str | None:
        firsts = [servers[0] for index in self._listers.values() if (servers := index.get(uri))]
        return min(firsts, key=position).config.name if firsts else None

    def _by_template(self, uri: str) -> str | None:
        """The server whose template fits best. Of equals, the first in the config."""
        fits = [
            (fit, self._listers[TEMPLATES].get(template)[0])
            for candidates in self._templates.prefixes_of(uri)
            for template in candidates
            if (fit := templates.fit(template, uri))
        ]
        best = max(fits, key=lambda pair: (pair[0], -pair[1].position), default=None)
        return best[1].config.name if best else None

    def _count_scheme(self, server: str, uri: str, change: int) -> None:
        scheme, colon, _ = uri.partition(":")
        if not colon:
            return
        if (users := self._schemes.get(scheme)) is None:
            users = self._schemes[scheme] = Counter()
        users[server] += change
        if not users[server]:
            del users[server]
        if not users:
            del self._schemes[scheme]
