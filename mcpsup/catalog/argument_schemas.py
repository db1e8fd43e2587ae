"""Finding a tool's arguments in its input schema, and taking some out."""

import itertools
from collections.abc import Callable, Container, Iterator
from typing import Any, Final

from mcpsup.protocol.codec import Json, as_list, as_object

# The keywords whose schemas describe the same object as the schema that holds them.
_BRANCH_LISTS: Final = ("allOf", "anyOf", "oneOf")
_BRANCHES: Final = ("then", "else")
_DEPENDENT: Final = ("dependentRequired", "dependentSchemas", "dependencies")
# These judge the arguments as a whole, and may refuse them once one is missing.
_OF_THE_WHOLE: Final = ("minProperties", "const", "enum", "unevaluatedProperties", "$ref")
_MAX_REFERENCES: Final = 64  # that are replaced in one schema
_MAX_DEPTH: Final = 16  # of branches within branches


def names(schema: Json) -> set[str]:
    return set(_argument_names(_dereferenced(schema)))


def without(schema: Json, arguments: Container[str]) -> Json:
    """A schema that neither has nor needs these, and accepts the rest of a valid call."""
    left = _without(arguments, _dereferenced(schema))
    return dict(_with_lost_targets(left, schema, left, itertools.count()))


def _dereferenced(root: Json) -> Json:
    """With each `$ref` that describes the arguments as a whole replaced by what it names."""
    replaced = itertools.count()

    def resolved(schema: Any, depth: int = 0) -> Any:
        if not isinstance(schema, dict) or depth > _MAX_DEPTH:
            return schema
        while isinstance(ref := schema.get("$ref"), str) and ref.startswith("#/"):
            target = _target(root, ref)
            if next(replaced) >= _MAX_REFERENCES or not isinstance(target, dict):
                break
            rest = {key: value for key, value in schema.items() if key != "$ref"}
            schema = {**rest, **target, **_joined(rest, target)}
        return _each_branch(schema, lambda branch: resolved(branch, depth + 1))

    return dict(resolved(root))


def _target(root: Json, ref: str) -> Any:
    found: Any = root
    for step in ref[2:].split("/"):
        members = {str(number): one for number, one in enumerate(as_list(found))}
        found = (members or as_object(found)).get(step.replace("~1", "/").replace("~0", "~"))
    return found


def _with_lost_targets(part: Any, before: Json, after: Json, replaced: Iterator[int]) -> Any:
    """With each `$ref` to an argument that is gone replaced by that argument's schema.

    zod writes a type that two arguments share as a reference from the second to the first.
    """
    if isinstance(part, list):
        return [_with_lost_targets(one, before, after, replaced) for one in part]
    if not isinstance(part, dict):
        return part
    ref = part.get("$ref")
    if isinstance(ref, str) and ref.startswith("#/") and _target(after, ref) is None:
        target = as_object(_target(before, ref)) if next(replaced) < _MAX_REFERENCES else {}
        return _with_lost_targets(target, before, after, replaced) | {
            key: part[key] for key in ("description", "default") if key in part
        }
    return {key: _with_lost_targets(one, before, after, replaced) for key, one in part.items()}


def _joined(one: Json, other: Json) -> Json:
    """The arguments of both schemas."""
    properties = as_object(one.get("properties")) | as_object(other.get("properties"))
    needed = as_list(one.get("required")) + as_list(other.get("required"))
    required = list(dict.fromkeys(name for name in needed if isinstance(name, str)))
    return {"properties": properties, "required": required}


def _without(names: Container[str], schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    left = _each_branch(schema, lambda branch: _without(names, branch))
    if isinstance(properties := left.get("properties"), dict):
        left["properties"] = {name: one for name, one in properties.items() if name not in names}
    if isinstance(required := left.get("required"), list):
        left["required"] = [one for one in required if not (isinstance(one, str) and one in names)]
    for key in _DEPENDENT:
        if isinstance(dependent := left.get(key), dict):
            left[key] = {name: _needs_without(names, needs) for name, needs in dependent.items()}
    # A fixed argument may be what told the branches apart.
    if not all(_ignores(names, one) for one in as_list(schema.get("oneOf"))):
        choice = {"anyOf": left.pop("oneOf")}
        left |= {"allOf": [*as_list(left.get("allOf")), choice]} if "anyOf" in left else choice
    unsure = [key for key in ("if", "not") if not _ignores(names, left.get(key))]
    return {key: one for key, one in left.items() if key not in (*unsure, *_OF_THE_WHOLE)}


def _needs_without(names: Container[str], needs: Any) -> Any:
    if isinstance(needs, list):
        return _without(names, {"required": needs})["required"]
    return _without(names, needs)


def _ignores(names: Container[str], schema: Any) -> bool:
    """Whether it plainly decides the same with these arguments as without them."""
    schema = as_object(schema)
    named = [*as_object(schema.get("properties")), *as_list(schema.get("required"))]
    is_plain = schema.keys() <= {"properties", "required", "type", "title", "description"}
    return is_plain and not any(isinstance(one, str) and one in names for one in named)


def _argument_names(schema: Any) -> Iterator[str]:
    schema = as_object(schema)
    yield from as_object(schema.get("properties"))
    for key in _BRANCH_LISTS + _BRANCHES:
        for branch in as_list(schema.get(key)) or filter(None, [schema.get(key)]):
            yield from _argument_names(branch)


def _each_branch(schema: Json, change: Callable[[Any], Any]) -> Json:
    lists = [key for key in _BRANCH_LISTS if isinstance(schema.get(key), list)]
    return (
        schema
        | {key: [change(branch) for branch in schema[key]] for key in lists}
        | {key: change(schema[key]) for key in _BRANCHES if key in schema}
    )
