"""Deciding when a server's tools and prompts get their exposed names.

When two servers want one name, the one that is first in the config gets it, whichever of them
starts first. So a server is not given names while an earlier *rival* is *awaited*:

- Two servers are rivals if the stem of one (`Naming.stem`) starts with that of the other. Only
  rivals can want the same name.
- A server is awaited while it is on its first start, and `startupWait` has not passed.

Nobody reports the end of that wait. Instead each lookup names the servers that it concerns, and
asks only about their rivals.
"""

import bisect
from collections.abc import Callable, Sequence

from mcpsup.catalog.server_catalog import ServerCatalog, position
from mcpsup.catalog.sorted_index import SortedIndex


class _ServersByStem:
    """A set of servers, indexed to find the rivals of a stem in the config's order."""

    def __init__(self) -> None:
        self.members: set[ServerCatalog] = set()
        self.by_stem = SortedIndex(position)
        self.by_start_of_stem = SortedIndex(position)  # under each shorter prefix of the stem

    def add(self, server: ServerCatalog) -> None:
        if server not in self.members:
            self.members.add(server)
            self.by_stem.add(server.stem, server)
            for length in range(len(server.stem)):
                self.by_start_of_stem.add(server.stem[:length], server)

    def discard(self, server: ServerCatalog) -> None:
        if server in self.members:
            self.members.remove(server)
            self.by_stem.remove(server.stem, server)
            for length in range(len(server.stem)):
                self.by_start_of_stem.remove(server.stem[:length], server)

    def rivals(self, stem: str) -> list[Sequence[ServerCatalog]]:
        return [*self.by_stem.prefixes_of(stem), self.by_start_of_stem.get(stem)]


class NamingQueue:
    """Holds the servers whose lists have changed, and calls `give_names` for each in its turn.

    A server must be discarded before its stem or its position changes.
    """

    def __init__(
        self, is_awaited: Callable[[str], bool], give_names: Callable[[ServerCatalog], None]
    ) -> None:
        self._is_awaited = is_awaited
        self._give_names = give_names
        self._unnamed = _ServersByStem()
        self._maybe_awaited = _ServersByStem()
        # What the unnamed servers wait for, as `name_all` found it. None after any change.
        self._blockers: set[ServerCatalog] | None = None

    def expect(self, server: ServerCatalog) -> None:
        """Note that a server may be awaited. Once it is found not to be, it is asked no more."""
        self._maybe_awaited.add(server)

    def add(self, server: ServerCatalog) -> None:
        self._unnamed.add(server)
        self._blockers = None

    def discard(self, server: ServerCatalog) -> None:
        self._unnamed.discard(server)
        self._maybe_awaited.discard(server)
        self._blockers = None

    def is_unnamed(self, server: ServerCatalog) -> bool:
        return server in self._unnamed.members

    def name_all(self) -> None:
        """Name every server that need not wait."""
        blockers = self._blockers
        if blockers is None or not all(self._is_awaited(one.config.name) for one in blockers):
            found = map(self._name_unless_blocked, sorted(self._unnamed.members, key=position))
            self._blockers = set(filter(None, found))

    def name_owners(self, exposed: str) -> None:
        """Name the servers that could own this name, and need not wait."""
        if self._unnamed.members:
            for servers in self._unnamed.by_stem.prefixes_of(exposed):
                while servers and not self._name_unless_blocked(servers[0]):
                    pass

    def name_now(self, server: ServerCatalog) -> None:
        """Name a server, even ahead of an awaited rival. Earlier rivals that can go first do so."""
        if not self.is_unnamed(server):
            return
        # Servers of one stem have the same rivals, so if the first must wait, the rest must too.
        for rivals in self._unnamed.by_stem.prefixes_of(server.stem):
            while rivals and rivals[0].position < server.position:
                if self._name_unless_blocked(rivals[0]):
                    break
        longer = self._unnamed.by_start_of_stem.get(server.stem)
        for rival in longer[: bisect.bisect_left(longer, server.position, key=position)]:
            self._name_unless_blocked(rival)
        self._unnamed.discard(server)
        self._give_names(server)

    def awaited_rival(self, stem: str, before: ServerCatalog | None) -> ServerCatalog | None:
        """An awaited rival of `stem` that is earlier in the config than `before`, if given."""
        for rivals in self._maybe_awaited.rivals(stem):
            while rivals and (before is None or rivals[0].position < before.position):
                if self._is_awaited(rivals[0].config.name):
                    return rivals[0]
                self._maybe_awaited.discard(rivals[0])
        return None

    def _name_unless_blocked(self, server: ServerCatalog) -> ServerCatalog | None:
        """Returns the awaited rival that it must wait for, if there is one."""
        blocker = self.awaited_rival(server.stem, before=server)
        if blocker is None:
            self.name_now(server)
        return blocker
