"""Keeping the meaning of a JSON Schema's `$ref`s while parts of the schema are edited."""

import re
from typing import Any, Final
from urllib.parse import unquote

from mcpsup.protocol.codec import Json, as_list, as_object, as_text

_MAX_REPLACED: Final = 64  # references that are replaced by their targets, in each of two passes
_OLD_DRAFT: Final = re.compile(r"json-schema\.org/draft-0[3-7]")
# These say which schema it is and hold its parts, and so cannot move to another schema.
_OF_THE_PLACE: Final = frozenset({"$schema", "$id", "id", "$anchor", "$defs", "definitions"})
_NOTES: Final = frozenset({"title", "description", "default", "examples", "deprecated", "$comment"})
_HOLD_VALUES: Final = ("const", "enum", "default", "examples")
_HOLD_MAPS: Final = (
    *("properties", "patternProperties", "dependentSchemas", "dependencies"),
    *("$defs", "definitions"),
)
# For a keyword, the others whose meaning it depends on.
_READS: Final = {
    "additionalProperties": ("properties", "patternProperties"),
    "then": ("if",),
    "else": ("if",),
}


class References:
    """Replaces references within one schema, up to a limit, since they may lead in a circle."""

    def __init__(self, root: Json) -> None:
        self._root = root
        self._is_old = bool(_OLD_DRAFT.search(str(root.get("$schema"))))
        self._room = _MAX_REPLACED

    def as_read(self, schema: Json) -> Json:
        """For a schema of an object. Up to draft 7, what stands beside a `$ref` does not count."""
        if not (self._is_old and "$ref" in schema):
            return schema
        kept = {"$ref", *_NOTES, *_OF_THE_PLACE}
        return {k: one for k, one in schema.items() if k in kept or (k, one) == ("type", "object")}

    def replaced(self, schema: Json) -> Json:
        """A schema of an object, with what its `$ref` names in place of that, if it can be."""
        schema = self.as_read(schema)
        while self._room > 0:
            if not isinstance(target := _movable(self._root, schema.get("$ref")), dict):
                break
            self._room -= 1
            rest = {key: one for key, one in schema.items() if key != "$ref"}
            schema = _both(rest, self.as_read(target))
        return schema


def restored(edited: Json, original: Json) -> Json:
    """With each `$ref` to a part that was changed or removed leading to that part as it was.

    `edited` must share with `original` the parts that are unchanged. zod writes a type that two
    arguments share as a reference from the second to the first, and a recursive one as "#".
    """
    return _Restoring(edited, original).whole()


class _Restoring:
    """A part that refers to no other replaces the `$ref`. Any other is copied into `$defs`."""

    def __init__(self, edited: Json, original: Json) -> None:
        self._edited, self._original = edited, original
        self._room = _MAX_REPLACED
        self._names: dict[int, str] = {}  # of the copies, by their targets' ids
        self._waiting: list[tuple[str, Any]] = []

    def whole(self) -> Json:
        root: Json = self._part(self._edited)
        copies = {}
        while self._waiting:
            name, target = self._waiting.pop()
            copies[name] = self._part({} if target is None else target)
        return root | {"$defs": as_object(root.get("$defs")) | copies} if copies else root

    def _part(self, part: Any) -> Any:
        if isinstance(part, list):
            return [self._part(one) for one in part]
        if not isinstance(part, dict) or (part is not self._edited and _has_own_base(part)):
            return part
        part = {key: self._member(key, one) for key, one in part.items()}
        return self._redirected(part) if _is_pointer(part.get("$ref")) else part

    def _member(self, key: str, value: Any) -> Any:
        if key in _HOLD_MAPS and isinstance(value, dict):
            return {name: self._part(one) for name, one in value.items()}
        return value if key in _HOLD_VALUES else self._part(value)

    def _redirected(self, part: Json) -> Json:
        ref, rest = part["$ref"], {key: one for key, one in part.items() if key != "$ref"}
        if (target := _target(self._original, ref)) is None:
            return rest
        if target is _target(self._edited, ref):
            return part
        if id(target) not in self._names:
            moved = _movable(self._original, ref)
            if self._room > 0 and rest.keys() <= _NOTES and _is_self_contained(moved):
                self._room -= 1
                return {**moved, **rest}
            name = f"shared{len(self._names) + 1}"
            while name in as_object(self._edited.get("$defs")):
                name += "_"
            self._names[id(target)] = name
            self._waiting.append((name, moved))
        return part | {"$ref": f"#/$defs/{self._names[id(target)]}"}


def _movable(root: Json, ref: Any) -> Any:
    """What it names, in a form that means the same elsewhere in the schema. Or else None."""
    if not isinstance(target := _target(root, ref) if _is_pointer(ref) else None, dict):
        return target
    if target is not root and _has_own_base(target) and not _is_self_contained(target):
        return None
    return {key: one for key, one in target.items() if key not in _OF_THE_PLACE}


def _is_pointer(ref: Any) -> bool:
    return isinstance(ref, str) and ref.partition("/")[0] == "#"


def _has_own_base(schema: Json) -> bool:
    """Whether "#" within it means this part, and not the root."""
    return isinstance(base := schema.get("$id"), str) and not base.startswith("#")


def _is_self_contained(schema: Any) -> bool:
    return isinstance(schema, dict) and '"$ref"' not in as_text(schema)


def _target(root: Json, ref: str) -> Any:
    found: Any = root
    for step in unquote(ref).split("/")[1:]:
        if isinstance(found, list):
            is_index = step.isascii() and step.isdigit() and len(step) < 10
            found = found[int(step)] if is_index and int(step) < len(found) else None
        else:
            found = as_object(found).get(step.replace("~1", "/").replace("~0", "~"))
    return found


def _both(rest: Json, target: Json) -> Json:
    """A schema for the objects that both accept: one set of keywords, unless theirs clash."""
    own, other = as_object(rest.get("properties")), as_object(target.get("properties"))
    shared = (rest.keys() & target.keys()) - {"properties", "required", *_NOTES}
    if (
        any(as_text(rest[key]) != as_text(target[key]) for key in shared)
        or any(as_text(own[name]) != as_text(other[name]) for name in own.keys() & other.keys())
        or _would_misread(rest, target)
        or _would_misread(target, rest)
    ):
        return rest | {"allOf": [*as_list(rest.get("allOf")), target]}
    needed = as_list(rest.get("required")) + as_list(target.get("required"))
    required = list(dict.fromkeys(name for name in needed if isinstance(name, str)))
    return (
        rest | target | {"properties": own | other} | ({"required": required} if required else {})
    )


def _would_misread(one: Json, other: Json) -> bool:
    """Whether a keyword of the one would mean something else beside those of the other."""
    read = (key for reader, keys in _READS.items() if reader in one for key in keys)
    return any(
        key in other and other[key] != one.get(key, None if key == "if" else {}) for key in read
    )
