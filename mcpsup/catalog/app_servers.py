"""The servers that have MCP Apps pages, by the names that those pages call."""

from collections.abc import Container

from mcpsup.catalog import apps
from mcpsup.catalog.server_catalog import ServerCatalog, position
from mcpsup.protocol.revisions import TOOLS
from mcpsup.text import quoted


class AppServers:
    """An index of the servers with an allowed tool that names a page, or that is only for one.

    It has the names of their denied tools too, and stopped servers stay in it. Their pages may call
    those names all the same, and such a call must not go to another server's tool.
    """

    def __init__(self) -> None:
        self._names: dict[ServerCatalog, list[str]] = {}
        self._by_name: dict[str, set[ServerCatalog]] = {}

    def __contains__(self, offered: ServerCatalog) -> bool:
        return offered in self._names

    def all(self) -> list[ServerCatalog]:
        return sorted(self._names, key=position)

    def having(self, name: str, among: Container[str] | None) -> list[str]:
        """Those that have a tool of this own name, in the config's order."""
        found = sorted(self._by_name.get(name, ()), key=position)
        return [one.config.name for one in found if among is None or one.config.name in among]

    def update(self, offered: ServerCatalog) -> str | None:
        """Returns a warning if it now shares a name with another."""
        known, warning = set(self._names.get(offered, ())), None
        self.discard(offered)
        if not offered.pages and not any(map(apps.is_app_only, offered.items[TOOLS].values())):
            return None
        self._names[offered] = list(offered.all_tools)
        for name in offered.all_tools:
            others = self._by_name.setdefault(name, set())
            if others and name not in known and warning is None:
                warning = (
                    f"{quoted(min(others, key=position).config.name)} also has pages and a tool "
                    f"{quoted(name)}, so a host that sees both servers as one cannot say which of "
                    f"the two a page calls. {apps.WAY_OUT}"
                )
            others.add(offered)
        return warning

    def discard(self, offered: ServerCatalog) -> None:
        for name in self._names.pop(offered, ()):
            self._by_name[name].remove(offered)
            if not self._by_name[name]:
                del self._by_name[name]
