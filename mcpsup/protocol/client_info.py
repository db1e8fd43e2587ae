"""The name that a host of the library goes by, where there is no connection to carry it."""

import re
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Final

from mcpsup.protocol import codec
from mcpsup.protocol.capabilities import MAX_SIZE
from mcpsup.protocol.codec import Json
from mcpsup.protocol.revisions import IDENTITY

# Set in the tasks of a supervisor, for logins and HTTP requests.
current: Final[ContextVar[Json]] = ContextVar("client_info", default=IDENTITY)

_TEXTS: Final = ("name", "version", "title", "description", "websiteUrl")


def checked(given: object) -> Json:
    """A copy of a host's `client_info`. Raises TypeError or ValueError if a server would balk."""
    if given is None:
        return IDENTITY
    example = 'such as {"name": "my-agent", "version": "1.0"}'
    if not isinstance(given, Mapping):
        raise TypeError(f"client_info must be a dict, {example}, not {type(given).__name__}")
    info = {"version": ""} | {key: value for key, value in given.items() if value is not None}
    for key in _TEXTS:
        if not isinstance(value := info.get(key, ""), str):
            raise TypeError(f'the "{key}" in client_info must be a str, not {type(value).__name__}')
    if not info.get("name", "").strip():
        raise ValueError(f'client_info needs a "name", {example}')
    try:
        codec.check_writable(info)
        encoded = codec.encode(info)
    except TypeError as error:
        raise TypeError(f"client_info must hold only what JSON can: {error}") from None
    if len(encoded) > MAX_SIZE:
        raise ValueError(f"client_info is larger than the limit of {MAX_SIZE // 1024} KiB")
    return dict(codec.plain(info))


def display_name() -> str:
    """What a person is shown, as on a consent page."""
    info = current.get()
    return str(info.get("title") or info["name"])


def user_agent() -> str:
    """The host's product, if there is one, and then ours."""
    info = current.get()
    return " ".join(filter(None, map(_product, [info] if info is IDENTITY else [info, IDENTITY])))


def _product(info: Json) -> str:
    """A header holds only HTTP's token characters here."""
    name, version = (
        re.sub(r"[^\w.+-]+", "-", info[key], flags=re.ASCII).strip("-")[:64]
        for key in ("name", "version")
    )
    return f"{name}/{version}" if name and version else name
