"""Keeping fetched secrets out of a stored login, which repeats the client's id and some URLs."""

import hashlib
import secrets
from collections.abc import Mapping
from typing import Any, Final
from urllib.parse import urlsplit

from mcpsup.addresses import is_url, origin

_FROM_CONFIG: Final = (
    *("issuer", "token_url", "revocation_url", "metadata_url"),
    *("client_id", "redirect_uri", "resource", "scope"),
)
_SHORTEST_PATH: Final = 8


def hidden(fields: Mapping[str, Any], values: Mapping[str, str]) -> dict[str, Any]:
    return _replaced(fields, [(text, mark) for mark, text in _parts(values)])


def restored(fields: Mapping[str, Any], values: Mapping[str, str]) -> dict[str, Any]:
    return _replaced(fields, _parts(values))


def _parts(values: Mapping[str, str]) -> list[tuple[str, str]]:
    """Each with its mark, the longest first. OAuth makes other URLs from the path of a server's."""
    parts = [(f"{{secret.{id}}}", value) for id, value in values.items()]
    for id, value in values.items():
        path = urlsplit(value).path.rstrip("/") if is_url(value) and origin(value) else ""
        parts += [(f"{{secret-path.{id}}}", path)] * (len(path) >= _SHORTEST_PATH)
    return sorted(parts, key=lambda part: len(part[1]), reverse=True)


def _replaced(fields: Mapping[str, Any], pairs: list[tuple[str, str]]) -> dict[str, Any]:
    result = dict(fields)
    for name in _FROM_CONFIG:
        if isinstance(text := result.get(name), str):
            result[name] = _replace_each(text, pairs)
    return result


def _replace_each(text: str, pairs: list[tuple[str, str]]) -> str:
    """What one pair puts in is not searched for the next."""
    if not pairs:
        return text
    (old, new), *rest = pairs
    return new.join(_replace_each(piece, rest) for piece in text.split(old))


def seal(url: str, like: str = "") -> str:
    """A salted digest of a URL's origin, with the salt of the seal `like` or a new one.

    The file is named for a placeholder, so only this keeps a token from following its secret to
    another host.
    """
    salt = like.partition(":")[0] or secrets.token_hex(16)
    return f"{salt}:{hashlib.sha256(ascii((salt, origin(url))).encode()).hexdigest()}"
