"""Reading the calls that a config has mcpsup make: `afterStart` and `health.tool`."""

import json
from collections.abc import Mapping
from typing import Any

from msgspec import to_builtins

from mcpsup.config import values
from mcpsup.config.model import ToolCall
from mcpsup.text import quoted


def read_one(value: Any) -> ToolCall:
    """A tool's name, or an object with `tool` and perhaps `arguments`."""
    table = {"tool": value} if isinstance(value, str) else value
    if not isinstance(table, Mapping) or not isinstance(table.get("tool"), str):
        raise ValueError('expected a name, or {"tool": "NAME", "arguments": {...}}')
    if stray := table.keys() - {"tool", "arguments"}:
        raise ValueError(f'expected only "tool" and "arguments", not {quoted(str(stray.pop()))}')
    return ToolCall(values.word(table["tool"]), read_arguments(table.get("arguments")))


def read_arguments(arguments: Any) -> dict[str, Any]:
    if not isinstance(arguments, Mapping | None):
        raise ValueError('"arguments" must be an object')
    try:
        text = json.dumps(dict(arguments or {}), allow_nan=False, default=to_builtins)
    except (TypeError, ValueError, RecursionError):  # whose text may quote a value
        raise ValueError('"arguments" must hold only what JSON can') from None
    return dict(json.loads(text))


def read_list(value: Any) -> tuple[ToolCall, ...]:
    """A list of one may be written without its brackets."""
    return tuple(map(read_one, value if isinstance(value, list | tuple) else [value]))
