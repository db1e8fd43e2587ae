"""Routing by URI: who owns a resource, and aliases for those that two servers list."""

from collections.abc import Iterator, Mapping
from typing import Final
from urllib.parse import quote

from mcpsup.catalog import templates
from mcpsup.catalog.shelf import Entry, Shelf
from mcpsup.protocol.revisions import RESOURCES, TEMPLATES, Kind

MAX_LINKS: Final = 10_000
_MAX_LINK_LENGTH: Final = 2048


def alias(server: str, uri: str) -> str:
    """A URI that always leads to `server`. It is a prefix, so it suits a template too."""
    return f"mcpsup://{quote(server, safe='', errors='replace')}/{uri}"


class ResourceTable:
    def __init__(self, shelves: Mapping[str, Shelf]) -> None:
        self._shelves = shelves
        self._links: dict[str, str] = {}  # URIs that only results have mentioned, oldest first

    def entries(self, kind: Kind) -> Iterator[Entry]:
        taken: set[str] = set()
        for server, shelf in self._shelves.items():
            for uri, item in shelf.items[kind].items():
                yield Entry(server, uri, alias(server, uri) if uri in taken else uri, item)
            taken.update(shelf.items[kind])

    def find(self, uri: str) -> Entry | None:
        """The server that lists the URI, is named in it, linked to it, or has a template for it."""
        server = self._lister(uri)
        if server is None:
            for name in self._shelves:
                if uri.startswith(prefix := alias(name, "")):
                    return Entry(name, uri.removeprefix(prefix), uri)
            server = self._linker(uri) or self._by_template(uri)
        return None if server is None else Entry(server, uri, uri)

    def guess(self, uri: str) -> Entry | None:
        """For a URI that nobody has mentioned: the only server that uses its scheme."""
        scheme = uri.partition(":")[0] + ":"
        users = [
            server
            for server, shelf in self._shelves.items()
            if any(key.startswith(scheme) for k in (RESOURCES, TEMPLATES) for key in shelf.items[k])
        ]
        return Entry(users[0], uri, uri) if len(users) == 1 else None

    def link(self, server: str, uri: str) -> str:
        """Note that a result of `server` mentions `uri`, and return the URI that leads back."""
        lister = self._lister(uri)
        if lister is not None:
            is_rival = (
                lister != server
                and server in self._shelves
                and uri in self._shelves[server].items[RESOURCES]
            )
            return alias(server, uri) if is_rival else uri
        if len(uri) <= _MAX_LINK_LENGTH:
            self._links[uri] = server
            if len(self._links) > MAX_LINKS:
                del self._links[next(iter(self._links))]
        return uri

    def _lister(self, uri: str) -> str | None:
        for server, shelf in self._shelves.items():
            if uri in shelf.items[RESOURCES] or uri in shelf.items[TEMPLATES]:
                return server
        return None

    def _linker(self, uri: str) -> str | None:
        server = self._links.get(uri)
        return server if server in self._shelves else None

    def _by_template(self, uri: str) -> str | None:
        fits = [
            (fit, server)
            for server, shelf in self._shelves.items()
            for template in shelf.items[TEMPLATES]
            if (fit := templates.fit(template, uri))
        ]
        # Of equals, max keeps the first, which is the first in the config.
        return max(fits, key=lambda pair: pair[0])[1] if fits else None
