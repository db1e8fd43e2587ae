"""The page, its scripts and its styles, which are files of this package."""

import functools
from collections.abc import Mapping
from importlib import resources
from typing import Final

from starlette.responses import Response

PREFIX: Final = "/ui/"
PAGE: Final = "index.html"

_TYPES: Final = {"html": "text/html", "css": "text/css", "js": "text/javascript"}


@functools.cache
def _files() -> dict[str, bytes]:
    """All are read together, so that an upgrade underneath cannot mix two versions."""
    own = (resources.files("mcpsup.console") / "static").iterdir()
    files = [*own, resources.files("mcpsup.observe") / "theme.css"]
    return {one.name: one.read_bytes() for one in files if one.name.rpartition(".")[2] in _TYPES}


def response(name: str, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    if name not in _files():
        return Response("Not found.", 404, media_type="text/plain")
    return Response(_files()[name], status, headers, _TYPES[name.rpartition(".")[2]])
