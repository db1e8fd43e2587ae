"""The `sandbox` key: settling it from an entry and its defaults, and narrowing one by another."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Final, Literal

from msgspec.structs import replace

from mcpsup.config import keys
from mcpsup.config.files import KeyPath, user_path
from mcpsup.config.keys import BadValue, Member
from mcpsup.config.model import Sandbox
from mcpsup.config.values import flag
from mcpsup.config.variables import Unset, Variables
from mcpsup.errors import ConfigError

_LISTS: Final = ("read", "write", "deny_read", "deny_write")
_TWICE: Final = "this is also set under another name. Keep one of them."
_DENIALS: Final = ("deny_read", "deny_write")


def read_layer(members: Iterable[Member], variables: Variables) -> dict[str, Any]:
    """The `sandbox` and `sandboxEnabled` of one entry, or of one `defaults`, by field."""
    settings: dict[str, Any] = {}
    for member in members:
        value = _read(member, variables)
        if settings.setdefault(member.key.field, value) != value:
            raise BadValue(member.path, _TWICE, confines=True)
    if settings.pop("sandbox_enabled", False) is not False:
        settings["sandbox"] = settings.get("sandbox") or {}
    return settings


def _read(member: Member, variables: Variables) -> dict[str, Any] | Literal[False]:
    """What one key sets, by field, or False if it is switched off."""

    def refuse(path: KeyPath, _: str) -> None:
        if not path[-1].startswith(("//", "#", "_")):
            known = ", ".join(f'"{key.spellings[0]}"' for key in keys.SANDBOX)
            raise BadValue(path, f"unknown key. A sandbox takes {known}.", confines=True)

    path = member.path
    try:
        if member.key.field != "sandbox":
            return {} if flag(variables.expand(member.value)) else False
        if not isinstance(member.value, Mapping):
            return {} if _is_on(variables.expand(member.value)) else False
        settings: dict[str, Any] = {}
        for one in keys.members(member.value, member.path, keys.SANDBOX, refuse):
            path, field = one.path, one.key.field
            if field in settings:
                raise ValueError(_TWICE)
            settings[field] = one.key.read(variables.expand(one.value))
            if field in _LISTS:
                _check_paths(settings[field], field)
        return settings
    except (Unset, ConfigError) as error:
        raise BadValue(path, str(error), invalid=False, confines=True) from None
    except ValueError as error:
        raise BadValue(path, str(error), confines=True) from None


def _is_on(value: Any) -> bool:
    try:
        return flag(value)
    except ValueError:
        raise ValueError('expected true, false, or an object such as {"read": ["."]}') from None


def _check_paths(paths: Sequence[str], field: str) -> None:
    if not all(one.strip() for one in paths):
        raise ValueError('a path is empty. For the server\'s folder, write "."')
    if field in _DENIALS and any(re.search(r"[*?\[]", one) for one in paths):
        raise ValueError("expected paths, since a sandbox cannot deny by a pattern")


def settled(layers: Sequence[Mapping[str, Any]], cwd: str) -> Sandbox | Literal[False] | None:
    """From the settings of each `defaults` and, last, the entry. Later keys win; denials add up."""
    fields: dict[str, Any] | Literal[False] | None = None
    for settings in layers:
        given = settings.get("sandbox")
        if given is False:
            fields = False
        elif given is not None:
            below = fields or {}
            denials = {one: below.get(one, ()) + given.get(one, ()) for one in _DENIALS}
            fields = below | given | denials
    if not isinstance(fields, dict):
        return fields
    is_default = "sandbox" not in layers[-1]
    return starting_from(Sandbox(**fields, is_default=is_default), user_path(cwd))


def starting_from(sandbox: Sandbox, folder: Path) -> Sandbox:
    """With `~` expanded, and its relative paths joined to the folder."""
    lists = {
        field: tuple(str(folder / user_path(one)) for one in getattr(sandbox, field))
        for field in _LISTS
    }
    return replace(sandbox, **lists)


def narrowed(wanted: Sandbox | Literal[False] | None, bound: Sandbox, folder: Path) -> Sandbox:
    """Only what both allow. Real paths are compared, since a project can bring links of its own."""
    if not wanted or wanted == bound:
        return bound
    one, other = starting_from(wanted, folder), starting_from(bound, folder)
    return Sandbox(
        read=_in_both(one.read + one.write, other.read + other.write),
        write=_in_both(one.write, other.write),
        network=one.network and other.network,
        deny_read=tuple(dict.fromkeys(one.deny_read + other.deny_read)),
        deny_write=tuple(
            dict.fromkeys([*one.deny_write, *other.deny_write, *_kept(one), *_kept(other)])
        ),
    )


def is_wider(wanted: Sandbox | Literal[False] | None, allowed: Sandbox, folder: Path) -> bool:
    """Whether it asks for something that `narrowed` has not left it."""
    if not wanted:
        return wanted is False
    one, left = starting_from(wanted, folder), starting_from(allowed, folder)
    pairs = ((one.read, left.read + left.write), (one.write, left.write))
    return one.network > left.network or any({*_real(a)} - {*_real(b)} for a, b in pairs)


def _kept(sandbox: Sandbox) -> list[str]:
    """What it may only read, within what it may write."""
    written = _real(sandbox.write)
    inner = (one for one in _real(sandbox.read) if one not in written and os.path.exists(one))
    return [str(one) for one in inner if any(map(one.is_relative_to, written))]


def _in_both(some: Iterable[str], others: Iterable[str]) -> tuple[str, ...]:
    pairs = [(one, other) for one in _real(some) for other in _real(others)]
    inner = (a for pair in pairs for a, b in (pair, pair[::-1]) if a.is_relative_to(b))
    return tuple(dict.fromkeys(map(str, inner)))


def _real(paths: Iterable[str]) -> list[Path]:
    return [Path(os.path.realpath(one)) for one in paths]
