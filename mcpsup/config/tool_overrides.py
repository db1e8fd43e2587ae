"""Reading `toolOverrides`, and laying one set of them over another."""

import hashlib
import re
from collections.abc import Mapping
from typing import Any, Final

from msgspec import structs

from mcpsup.config import tool_calls, values
from mcpsup.config.model import Overrides, ToolOverride
from mcpsup.text import quoted, suggestion


def _name(value: Any) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_.-]{1,128}", name := values.word(value)):
        raise ValueError('expected up to 128 letters, digits, "_", "-" and "."')
    return name


# By the key as the docs spell it: the field that it fills, and the reader of its value.
KEYS: Final[dict[str, tuple[str, values.Reader]]] = {
    "name": ("name", _name),
    "description": ("description", values.word),
    "arguments": ("arguments", tool_calls.read_arguments),
    "timeout": ("timeout", values.positive_duration),
    "readOnly": ("read_only", values.flag),
}
_FOLDED: Final = {values.fold(key): meaning for key, meaning in KEYS.items()}


def read(value: Any) -> Overrides:
    if not isinstance(value, Mapping):
        raise ValueError('expected an object, such as {"TOOL": {"name": "NEW"}}')
    return {str(tool): _read_one(str(tool), one) for tool, one in value.items() if one is not None}


def _read_one(tool: str, table: Any) -> ToolOverride:
    """An unknown key is an error, since it may have been meant to fix an argument."""
    if not isinstance(table, Mapping):
        raise ValueError(f'{quoted(tool)}: expected an object, such as {{"name": "NEW"}}')
    fields: dict[str, Any] = {}
    for key, value in table.items():
        if (known := _FOLDED.get(values.fold(key := str(key)))) is not None:
            try:
                fields |= {} if value is None else {known[0]: known[1](value)}
            except ValueError as error:
                raise ValueError(f"{quoted(key)} of {quoted(tool)}: {error}") from None
        elif not key.startswith(("_", "//", "#")):
            advice = suggestion(key, KEYS, limit=1) or f" The keys are {', '.join(KEYS)}."
            raise ValueError(f"{quoted(tool)} has the unknown key {quoted(key)}.{advice}")
    return ToolOverride(**fields)


def merged(below: Overrides, above: Overrides) -> Overrides:
    """What `above` says of a tool, or of one of its arguments, wins."""
    both = {**below, **above}
    for tool in below.keys() & above.keys():
        given = {key: one for key, one in structs.asdict(above[tool]).items() if one is not None}
        given["arguments"] = {**below[tool].arguments, **above[tool].arguments}
        both[tool] = structs.replace(below[tool], **given)
    return both


def with_arguments_of(rules: Overrides, overrides: Overrides) -> Overrides:
    """`overrides`, with each argument fixed that `rules` fixes."""
    fixed = {tool: ToolOverride(arguments=one.arguments) for tool, one in rules.items()}
    return merged(overrides, {tool: one for tool, one in fixed.items() if one.arguments})


def new_names(overrides: Overrides) -> dict[str, str]:
    """The name that each renamed tool goes by, by its own name.

    A name that the user gives is that tool's alone. So a tool that has it as its own name, today
    or after an upgrade, is renamed too, by a hash.
    """
    owners: dict[str, str] = {}
    for tool, override in overrides.items():
        if (name := override.name) and owners.setdefault(name, tool) != tool:
            raise ValueError(f"{quoted(owners[name])} and {quoted(tool)} both get {quoted(name)}")
    displaced = {name: f"{name}_{hashlib.sha256(name.encode()).hexdigest()[:6]}" for name in owners}
    return displaced | {tool: name for name, tool in owners.items()}
