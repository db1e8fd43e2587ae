"""Repairing a tool's input schema, since a model API refuses a whole request for one bad tool.

A repair only ever loosens a schema. The server still checks the arguments against its own.

Leaving out a keyword does not always loosen the whole. A looser schema under `not` refuses more,
a looser branch of `oneOf` may match beside another, and `additionalProperties` takes over from a
`patternProperties` that is gone. So a repair notes what it loosens, and gives up what relied on it.
"""

import hashlib
import re
from collections.abc import Callable, Container
from typing import Any, Final
from urllib.parse import unquote

from mcpsup.library.toolbox import schema_drafts
from mcpsup.library.toolbox.schema_branches import COMBINATORS, flatten
from mcpsup.protocol.codec import Json, as_object, as_text, is_number

MAX_DEPTH: Final = 32
MAX_INLINED: Final = 256 * 1024  # characters that references may add to one schema

_HOLDS_LIST: Final = (*COMBINATORS, "prefixItems")
_DEFINITIONS: Final = ("$defs", "definitions")
_HOLDS_MAP: Final = ("properties", "patternProperties", "dependentSchemas", *_DEFINITIONS)
_UNEVALUATED: Final = ("unevaluatedProperties", "unevaluatedItems")
_MAY_BE_FLAG: Final = ("additionalProperties", *_UNEVALUATED)
_HOLDS_ONE: Final = ("items", "contains", "propertyNames", "not", "if", "then", "else")
_DROPPED: Final = re.compile(r"\$(?!defs$).*|id|additionalItems|dependencies|contentSchema")
_NOT_AT_ROOT: Final = ("enum", "const", "not", "if", "then", "else", "items")
_DEFINITION: Final = re.compile(r"#/(\$defs|definitions)/[\w.-]+")
_ANNOTATION: Final = re.compile(
    r"title|description|default|examples|deprecated|readOnly|writeOnly|content[A-Z]\w+"
    r"|id|definitions|\$(id|defs|schema|comment|anchor)"
)
# What must go when a keyword is left out, since its absence would make them refuse more.
_RELY_ON: Final = {
    "properties": ("additionalProperties",),
    "patternProperties": ("additionalProperties",),
    "prefixItems": ("items",),
    "minContains": ("contains",),
}
# What must go when a keyword's schema has been loosened.
_NEED_EXACT: Final = {
    "oneOf": ("oneOf",),  # it becomes "anyOf"
    "not": ("not",),
    "if": ("if", "then", "else"),
    "contains": ("maxContains",),
}
# Keywords that read each other, and so mean something else once two schemas are merged.
_GROUPS: Final = (
    {"properties", "patternProperties", "additionalProperties"},
    {"prefixItems", "items"},
    {"contains", "minContains", "maxContains"},
    {"if", "then", "else"},
)
# These may tell an argument by a name that it no longer has.
_READ_NAMES: Final = ("propertyNames", "dependentRequired", "dependentSchemas", *_UNEVALUATED)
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
    root = _Repair(schema, inline).whole()
    if not root.keys().isdisjoint((*COMBINATORS, *_NOT_AT_ROOT)):
        root.pop("unevaluatedProperties", None)
    flatten(root)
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
    if not (names := renamed_keys(schema)):
        return schema
    patterned = (
        ("patternProperties", "additionalProperties") if "patternProperties" in schema else ()
    )
    schema = _without(schema, (*_READ_NAMES, *patterned))
    properties = {names.get(key, key): one for key, one in schema["properties"].items()}
    required = [names.get(key, key) for key in schema.get("required", ())]
    return schema | {"properties": properties} | ({"required": required} if required else {})


class _Repair:
    """The repair of one schema. A part is exact if `_losses` did not grow while it was repaired."""

    def __init__(self, root: Json, inline: bool) -> None:
        self._root = root
        self._inline = inline
        self._dialect = schema_drafts.dialect(root)
        self._room = MAX_INLINED
        self._losses = 0
        self._has_loose_definition = False

    def whole(self) -> Json:
        root = self._node(self._root, ("#",), 0)
        if self._has_loose_definition:  # which references that came before it could not know
            self._room = MAX_INLINED
            root = self._node(self._root, ("#",), 0)
        return root

    def _node(self, value: Any, trail: tuple[str, ...], depth: int, at_root: bool = True) -> Json:
        """`trail` has the references being inlined. `at_root` holds through combinators too."""
        if not isinstance(value, dict) or depth > MAX_DEPTH:
            self._losses += value is not True
            return {}
        at_start = self._losses
        self._losses += self._dialect.is_stricter
        node = self._members(value, trail, depth + 1, at_root)
        referred = self._referred(value["$ref"], trail, depth, at_root) if "$ref" in value else {}
        if self._losses > at_start:
            node = _without(node, _UNEVALUATED)
        node = _both(referred, node) if referred else node
        if "array" in _as_list(node.get("type")) and "items" not in node:
            node["items"] = {}
            self._losses += self._dialect.has_unevaluated_items
        return node

    def _members(self, value: Json, trail: tuple[str, ...], depth: int, at_root: bool) -> Json:
        """Its keywords other than `$ref`, less those that relied on what was loosened."""
        node: Json = {}
        given_up: list[str] = []
        for key, member in _without(value, ["$ref"]).items():
            before = self._losses
            is_read = self._dialect.reads(key, beside_ref="$ref" in value) or _is_annotation(key)
            mended = self._member(key, member, trail, depth, at_root) if is_read else None
            if mended is not None or (is_read and key in ("default", "const")):
                node[key] = mended
            elif not _is_annotation(key) and (key, member) != ("required", []):
                self._losses += 1
                given_up += _RELY_ON.get(key, ())
            if self._losses > before:
                given_up += _NEED_EXACT.get(key, ())
                self._has_loose_definition |= key in _DEFINITIONS
        patterns = as_object(value.get("patternProperties"))
        if len(node.get("patternProperties", ())) < len(patterns):
            given_up += _RELY_ON["patternProperties"]
        left = _without(node, given_up)
        is_choice_loose = "oneOf" in given_up and "oneOf" in node
        return _both({"anyOf": node["oneOf"]}, left) if is_choice_loose else left

    def _member(
        self, key: str, value: Any, trail: tuple[str, ...], depth: int, at_root: bool
    ) -> Any:
        def inner(one: Any) -> Json:
            return self._node(one, trail, depth, at_root and key in COMBINATORS)

        if key in _HOLDS_MAP:
            is_wanted = key not in _DEFINITIONS or (depth == 1 and not self._inline)
            if not (is_wanted and isinstance(value, dict)):
                return None
            names = [
                one for one in value if key != "patternProperties" or _is_portable_pattern(one)
            ]
            self._losses += len(value) - len(names)
            return {name: inner(value[name]) for name in names}
        if key in _HOLDS_LIST:
            return [inner(one) for one in value] if value and isinstance(value, list) else None
        if key in _MAY_BE_FLAG:
            return value if isinstance(value, bool) else inner(value)
        if key in _HOLDS_ONE:
            # An empty schema allows anything, and so "not" of it would allow nothing.
            return inner(value) if key == "items" else inner(value) or None
        mended = _plain_member(key, value)
        self._losses += key == "required" and mended not in (None, value)
        return mended

    def _referred(self, ref: Any, trail: tuple[str, ...], depth: int, at_root: bool) -> Json:
        if not isinstance(ref, str) or (target := self._resolve(ref)) is None:
            self._losses += 1
            return {}  # a reference to the network is never fetched
        # A definition that is itself a reference may lead round in a circle.
        if not (self._inline or at_root or "$ref" in target) and self._is_definition(ref):
            self._losses += self._has_loose_definition
            return {"$ref": ref}
        if ref in trail or self._room <= 0:
            self._losses += 1
            typed = ("type",) if self._dialect.reads("type", beside_ref="$ref" in target) else ()
            brief = {key: target[key] for key in (*typed, "description") if key in target}
            return self._node(brief, trail, depth)
        self._room -= len(as_text(target))
        return self._node(target, (*trail, ref), depth + 1, at_root)

    def _is_definition(self, ref: str) -> bool:
        found = _DEFINITION.fullmatch(ref)
        return found is not None and isinstance(self._root[found[1]], dict)

    def _resolve(self, ref: str) -> Json | None:
        first, *steps = unquote(ref).split("/")
        found: Any = self._root if first == "#" and self._dialect.has_one_base else None
        for step in steps:
            if isinstance(found, list):
                found = {str(number): one for number, one in enumerate(found)}
            found = as_object(found).get(step.replace("~1", "/").replace("~0", "~"))
        return found if isinstance(found, dict) else None


def _both(first: Json, second: Json) -> Json:
    """A schema for what both accept: their keywords side by side, where those do not clash."""
    shared = (key for key in first.keys() & second.keys() if not _is_annotation(key))
    if (
        any(as_text(first[key]) != as_text(second[key]) for key in shared)
        or any(group & first.keys() and group & second.keys() for group in _GROUPS)
        or (first.keys() & _UNEVALUATED and not all(map(_is_annotation, second)))
    ):
        return second | {"allOf": [first, *second.get("allOf", ())]}
    return first | second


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


def _without(node: Json, keys: Container[str]) -> Json:
    return {key: member for key, member in node.items() if key not in keys}


def _is_annotation(key: str) -> bool:
    """Whether the keyword has no say in what is accepted."""
    return _ANNOTATION.fullmatch(key) is not None


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
