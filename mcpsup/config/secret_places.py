"""The keys that can hold a secret, and checking each of them again once it is filled."""

from collections.abc import Iterable
from typing import Any, Final

import attrs

from mcpsup.config import keys, placeholders
from mcpsup.config.keys import Key, Member
from mcpsup.config.model import ServerConfig
from mcpsup.config.placeholders import Values
from mcpsup.config.variables import NO_SECRET_HERE

_LAUNCH: Final = [
    key for key in keys.SERVER if key.field in ("env", "args", "url", "headers", "proxy")
]
_CALLS: Final = ("after_start", "tool", "tool_overrides")
FIELDS: Final = frozenset([*(key.field for key in (*_LAUNCH, *keys.AUTH)), *_CALLS])


def read(member: Member, expanded: Any) -> Any:
    """The value of one of these keys, which may have placeholders in it."""
    field = member.key.field
    if field.endswith("url") or field == "proxy":
        expanded = placeholders.as_url(expanded, "http" if field == "proxy" else "https")
    if _is_misplaced(field, value := member.key.read(expanded)):
        raise ValueError(NO_SECRET_HERE)
    return value


def _is_misplaced(field: str, value: Any) -> bool:
    """Whether a key's value, as it was read, has a secret in a call but outside its arguments."""
    if field == "tool_overrides":
        return any(placeholders.ids_in([one.description for one in value.values()]))
    calls = {"after_start": value, "tool": [value]}.get(field, ())
    return any(placeholders.ids_in([one.tool for one in calls]))


def filled(config: ServerConfig, secrets: Values) -> ServerConfig:
    """The config to launch. Raises ValueError if a value does not suit its place."""
    auth = config.auth and attrs.evolve(config.auth, **_read_again(config.auth, keys.AUTH, secrets))
    changed = _read_again(config, _LAUNCH, secrets)
    if changed.get("url", "").lower().startswith("ws") and config.type != "ws":
        raise ValueError('its secret is a WebSocket URL, which needs "type": "ws"')
    return attrs.evolve(config, **changed, auth=auth, secret_values=secrets, filled_from=config)


def _read_again(part: object, among: Iterable[Key], secrets: Values) -> dict[str, Any]:
    changed = {}
    for key in among:
        if any(placeholders.ids_in(value := getattr(part, key.field))):
            try:
                changed[key.field] = key.read(placeholders.fill(value, secrets))
            except ValueError as error:  # no reader repeats a value
                place = f'"{key.spellings[0]}"'
                raise ValueError(f"{place} is not valid with its secret in it: {error}") from None
    return changed
