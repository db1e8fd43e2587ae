"""What one server offers."""

import attrs
from msgspec import Struct, field

from mcpsup.config.model import ServerConfig
from mcpsup.protocol.codec import Json
from mcpsup.protocol.revisions import KINDS, Kind


class ServerCatalog(Struct, eq=False):
    """One server's tools, prompts, resources and templates, as it last listed them."""

    config: ServerConfig
    position: int  # lower for a server that is earlier in the config
    stem: str  # what all of its exposed names start with
    # By the server's own name or URI, in the order first seen.
    items: dict[Kind, dict[str, Json]] = field(default_factory=lambda: {kind: {} for kind in KINDS})
    all_tools: dict[str, Json] = field(default_factory=dict)  # before the allow and deny lists
    withheld: tuple[str, ...] = ()  # those of the allowed tools that the lock file holds back
    pages: frozenset[str] = frozenset()  # the `ui://` URIs that its allowed tools name
    # A stopped server's items are not listed, but their names still lead to it.
    hidden: bool = False

    def replace(self, kind: Kind, items: dict[str, Json]) -> bool:
        """Swap in a fresh listing, and say whether it differs in more than its order."""
        old = self.items[kind]
        if items == old:
            return False
        self.items[kind] = {key: items[key] for key in old if key in items} | items
        return True


def position(server: ServerCatalog) -> int:
    """The sort key for the config's order."""
    return server.position


@attrs.frozen
class Entry:
    """An item as clients see it, and where it leads."""

    server: str
    own: str  # the name or URI that the server knows
    exposed: str
    item: Json = attrs.Factory(dict)  # as the server listed it
