"""The roots that the config or the library gives to servers, as opposed to a client's."""

import re
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from mcpsup.config.files import user_path
from mcpsup.protocol.codec import Json, check_writable

Root = str | PathLike[str] | Mapping[str, Any]


def as_roots(written: Iterable[Root], folder: Path) -> list[Json]:
    """Paths, URIs and dicts with a `uri`, as MCP's roots. Raises TypeError for anything else."""

    def root(one: Root) -> Json:
        if isinstance(one, Mapping):
            given = {key: value for key, value in one.items() if value is not None}
            uri = given.pop("uri", None)
            if not (uri and isinstance(uri, str | PathLike)):
                raise TypeError('a root that is a dict needs a "uri", such as "file:///srv/app"')
            if not isinstance(given.get("name", ""), str):
                raise TypeError('the "name" of a root must be a str')
            check_writable(given)
            return root(uri) | given
        if not isinstance(one, str | PathLike):
            raise TypeError(f"a root must be a path, a URI or a dict, not {type(one).__name__}")
        if isinstance(one, str) and re.match(r"[A-Za-z][A-Za-z0-9+.-]*://", one):
            return {"uri": one}
        path = (folder / user_path(one)).resolve()
        return {"uri": path.as_uri(), "name": path.name}

    return list(map(root, written))


class OwnRoots:
    """The roots for all servers, and the exceptions for single ones."""

    def __init__(self, of_all: list[Json] | None) -> None:
        self._of_all = of_all
        self._by_server: dict[str, list[Json]] = {}

    def of(self, server: str) -> list[Json] | None:
        """None if there are none to offer."""
        return self._by_server.get(server, self._of_all)

    def forget(self, server: str) -> None:
        """A later server of that name may be another user's."""
        self._by_server.pop(server, None)

    def set(self, roots: list[Json], server: str | None) -> None:
        if server is None:
            self._of_all, self._by_server = roots, {}
        else:
            self._by_server[server] = roots
