"""Repairing a tool's input schema, since a model API refuses a whole request for one bad tool.

A repair only ever loosens a schema. The server still checks the arguments against its own.
"""

import hashlib
import re
from collections.abc import Callable
from typing import Any, Final
from urllib.parse import unquote

from mcpsup.protocol.codec import Json, as_object, as_text, is_number

MAX_DEPTH: Final = 32
MAX_INLINED: Final = 256 * 1024  # characters that references may add to one schema

_COMBINATORS: Final = ("allOf", "anyOf", "oneOf")
_HOLDS_LIST: Final = (*_COMBINATORS, "prefixItems")
_HOLDS_MAP: Final = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_MAY_BE_FLAG: Final = ("additionalProperties", "unevaluatedProperties", "unevaluatedItems")
_HOLDS_ONE: Final = ("items", "contains", "propertyNames", "not", "if", "then", "else")
_DROPPED: Final = re.compile(r"\$(?!defs$).*|id|additionalItems|dependencies|contentSchema")
_NOT_AT_ROOT: Final = ("enum", "const", "not", "if", "then", "else", "items")
_DEFINITION: Final = re.compile(r"#/(\$defs|definitions)/[\w.-]+")
_MAX_PATTERN: Final = 1000
_AMBIGUOUS: Final = re.compile(r"\[\[|--|&&|~~|\|\||\(\?\(")  # compiling these may print a warning
_PORTABLE_KEY: Final = re.compile(r"[a-zA-Z0-9_.-]{1,64}")

_TYPES: Final = {
    **{
        name: name for name in ("string", "number", "integer", "boolean", "array", "object", "null")
    },
    "str": "string",
    "float": "number",
    "int": "integer",
    "bool": "boolean",
    "list": "array",
    "dict": "object",
}


def _is(kind: type) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, kind)


def _is_count(value: Any) -> bool:
    return type(value) is int and value >= 0


def _is_names(value: Any) -> bool:
    is_texts = isinstance(value, list) and all(map(_is(str), value))
    return is_texts and len(set(value)) == len(value)


def _is_portable_pattern(value: Any) -> bool:
    """Whether it passes a check of the schema's regular expressions, as `\\p{L}` would not."""
    if not isinstance(value, str) or len(value) > _MAX_PATTERN or _AMBIGUOUS.search(value):
        return False
    try:
        re.compile(value)
    except (re.error, OverflowError, RecursionError, ValueError):
        return False
    return True


_SOUND: Final[dict[str, Callable[[Any], bool]]] = {
    **dict.fromkeys(["title", "description", "format"], _is(str)),
    "pattern": _is_portable_pattern,
    **dict.fromkeys(["contentEncoding", "contentMediaType"], _is(str)),
    **dict.fromkeys(["uniqueItems", "deprecated", "readOnly", "writeOnly"], _is(bool)),
    **dict.fromkeys(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], is_number),
    **{
        end + what: _is_count
        for end in ("min", "max")
        for what in ("Length", "Items", "Properties", "Contains")
    },
    "multipleOf": lambda value: is_number(value) and value > 0,
    "enum": lambda value: isinstance(value, list) and bool(value),
    "examples": _is(list),
    "dependentRequired": lambda value: _is(dict)(value) and all(map(_is_names, value.values())),
}


def repair(schema: Json, *, inline: bool) -> Json:
    """Valid JSON Schema 2020-12 for a plain object. With `inline`, it has no references."""
    root = _Repair(schema, inline).node(schema, ("#",), 0)
    _flatten(root)
    for key in _NOT_AT_ROOT:
        root.pop(key, None)
    for name in root.get("required", ()):
        root.setdefault("properties", {}).setdefault(name, {})
    return {"properties": {}, **root, "type": "object"}


def renamed_keys(schema: Json) -> dict[str, str]:
    """For each argument whose name Anthropic refuses, the name that stands in for it."""

    def stand_in(key: str) -> str:
        digest = hashlib.sha256(key.encode(errors="replace")).hexdigest()[:6]
        return f"{re.sub(r'[^a-zA-Z0-9_.-]', '_', key)[:57]}_{digest}"

    return {key: stand_in(key) for key in schema["properties"] if not _PORTABLE_KEY.fullmatch(key)}


def with_portable_keys(schema: Json) -> Json:
    names = renamed_keys(schema)
    properties = {names.get(key, key): one for key, one in schema["properties"].items()}
    required = [names.get(key, key) for key in schema.get("required", ())]
    return schema | {"properties": properties} | ({"required": required} if required else {})


class _Repair:
    def __init__(self, root: Json, inline: bool) -> None:
        self._root = root
        self._inline = inline
        self._room = MAX_INLINED

    def node(self, value: Any, trail: tuple[str, ...], depth: int, at_root: bool = True) -> Json:
        """`trail` has the references being inlined. `at_root` holds through combinators too."""
        if not isinstance(value, dict) or depth > MAX_DEPTH:
            return {}
        node = self._referred(value.get("$ref"), trail, depth, at_root)
        for key, member in value.items():
            mended = self._member(key, member, trail, depth + 1, at_root)
            if mended is not None or key in ("default", "const"):
                node[key] = mended
        if "array" in _as_list(node.get("type")):
            node.setdefault("items", {})
        return node

    def _member(
        self, key: str, value: Any, trail: tuple[str, ...], depth: int, at_root: bool
    ) -> Any:
        def inner(one: Any) -> Json:
            return self.node(one, trail, depth, at_root and key in _COMBINATORS)

        if key in _HOLDS_MAP:
            is_wanted = key not in ("$defs", "definitions") or (depth == 1 and not self._inline)
            is_sound = is_wanted and isinstance(value, dict)
            return {name: inner(one) for name, one in value.items()} if is_sound else None
        if key in _HOLDS_LIST:
            return [inner(one) for one in value] if value and isinstance(value, list) else None
        if key in _MAY_BE_FLAG:
            return value if isinstance(value, bool) else inner(value)
        if key in _HOLDS_ONE:
            # An empty schema allows anything, and so "not" of it would allow nothing.
            return inner(value) if key == "items" else inner(value) or None
        return _plain_member(key, value)

    def _referred(self, ref: Any, trail: tuple[str, ...], depth: int, at_root: bool) -> Json:
        if not isinstance(ref, str) or (target := self._resolve(ref)) is None:
            return {}  # a reference to the network is never fetched
        # A definition that is itself a reference may lead round in a circle.
        if not (self._inline or at_root or "$ref" in target) and _DEFINITION.fullmatch(ref):
            return {"$ref": ref}
        if ref in trail or self._room <= 0:
            brief = {key: target[key] for key in ("type", "description") if key in target}
            return self.node(brief, trail, depth)
        self._room -= len(as_text(target))
        return self.node(target, (*trail, ref), depth + 1, at_root)

    def _resolve(self, ref: str) -> Json | None:
        first, *steps = unquote(ref).split("/")
        found: Any = self._root if first == "#" else None
        for step in steps:
            if isinstance(found, list):
                found = {str(number): one for number, one in enumerate(found)}
            found = as_object(found).get(step.replace("~1", "/").replace("~0", "~"))
        return found if isinstance(found, dict) else None


def _plain_member(key: str, value: Any) -> Any:
    if key == "type":
        types = [_TYPES.get(str(one).lower()) for one in _as_list(value)]
        known = list(dict.fromkeys(types)) if all(types) else []
        return known[0] if len(known) == 1 else known or None
    if key == "required":
        names = filter(_is(str), value) if isinstance(value, list) else ()
        return list(dict.fromkeys(names)) or None
    is_sound = _SOUND[key](value) if key in _SOUND else not _DROPPED.fullmatch(key)
    return value if is_sound else None


def _flatten(node: Json) -> None:
    """Replace combinators by the union of their branches' properties."""
    for combinator in _COMBINATORS:
        branches = node.pop(combinator, [])
        options: dict[str, dict[str, Json]] = {}
        for branch in branches:
            _flatten(branch)
            for name, one in branch.get("properties", {}).items():
                options.setdefault(name, {})[as_text(one)] = one
        for name, kinds in options.items():
            merged = {"allOf" if combinator == "allOf" else "anyOf": list(kinds.values())}
            one = merged if len(kinds) > 1 else next(iter(kinds.values()))
            node.setdefault("properties", {}).setdefault(name, one)
        if branches:
            node.pop("additionalProperties", None)
            _merge_required(node, [branch.get("required", []) for branch in branches], combinator)


def _merge_required(node: Json, lists: list[list[str]], combinator: str) -> None:
    needed = set().union(*lists) if combinator == "allOf" else set(lists[0]).intersection(*lists)
    named = [*node.get("required", []), *(name for one in lists for name in one if name in needed)]
    if named:
        node["required"] = list(dict.fromkeys(named))
    choices = [" and ".join(name for name in one if name not in needed) for one in lists]
    if all(choices):
        advice = f"Give {', or '.join(dict.fromkeys(choices))}."
        node["description"] = f"{node.get('description', '')} {advice}".strip()


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
