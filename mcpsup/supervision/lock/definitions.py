"""The part of a tool that is pinned, and when two definitions count as the same."""

import json
import re
from collections.abc import Callable, Iterable
from typing import Any, Final

from mcpsup.protocol import codec
from mcpsup.protocol.codec import Json, as_object

# For hosts and not for models. They also differ with the revision that a server speaks.
UNPINNED: Final = ("_meta", "icons", "execution")

_FIRST: Final = ("title", "description", "annotations", "inputSchema", "outputSchema")
_PROSE: Final = ("title", "description")
_SPACE: Final = re.compile(r"[ \t\r\n]+")
# JSON Schema's keywords whose value is a set, is data, or has schemas under names of any kind.
_SETS: Final = ("required", "type", "enum", "allOf", "anyOf", "oneOf")
_DATA: Final = ("const", "default", "enum", "examples")
_NAMED: Final = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_NAMED_SETS: Final = ("dependentRequired", "dependencies")

Definition = Json | str  # a tool, or a server's instructions
_Prose = Callable[[str], str]


def of_tool(tool: Json) -> Json:
    """What the lock file holds of a tool: all that can reach a model, in a fixed order."""
    members = {key: value for key, value in tool.items() if key not in (*UNPINNED, "name")}
    # It decides whether a model gets the tool at all.
    visibility = as_object(as_object(tool.get("_meta")).get("ui")).get("visibility")
    if visibility is not None:
        audiences = visibility if isinstance(visibility, list) else [visibility]
        members["_meta"] = {"ui": {"visibility": _as_set(codec.plain(audiences))}}
    pinned = _tool(codec.plain(members), str)
    return {key: pinned[key] for key in _FIRST if key in pinned} | pinned


def identity(definition: Definition) -> str:
    """A text that is equal for two definitions that differ only in order or formatting."""
    is_text = isinstance(definition, str)
    return _text(_unwrapped(str(definition)) if is_text else _tool(definition, _unwrapped))


def distinct(definitions: Iterable[Definition]) -> dict[str, Definition]:
    """Each once, by its identity, in a fixed order."""
    found: dict[str, Definition] = {}
    for definition in definitions:
        found.setdefault(identity(definition), definition)
    return dict(sorted(found.items()))


def _unwrapped(text: str) -> str:
    """A docstring's indentation depends even on the version of Python that runs the server."""
    return _SPACE.sub(" ", text).strip(" ")


def _tool(tool: Any, prose: _Prose) -> Json:
    return {key: value for key, value in _schema(tool, prose).items() if value not in ("", {})}


def _schema(schema: Any, prose: _Prose) -> Any:
    if isinstance(schema, list):
        return [_schema(one, prose) for one in schema]
    if not isinstance(schema, dict):
        return _data(schema)
    ordered = {}
    for key, value in sorted(schema.items()):
        if key in _PROSE and isinstance(value, str):
            value = prose(value)
        elif key in _NAMED + _NAMED_SETS and isinstance(value, dict):
            value = {name: _schema(one, prose) for name, one in sorted(value.items())}
            if key in _NAMED_SETS:
                value = {name: _as_set(one) for name, one in value.items()}
        else:
            value = _data(value) if key in _DATA else _schema(value, prose)
        if (key, value) not in (("required", []), ("properties", {})):
            ordered[key] = _as_set(value) if key in _SETS else value
    return ordered


def _data(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _data(one) for key, one in sorted(value.items())}
    if isinstance(value, list):
        return list(map(_data, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _as_set(value: Any) -> Any:
    return sorted(value, key=_text) if isinstance(value, list) else value


def _text(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))
