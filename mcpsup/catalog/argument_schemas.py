"""Finding a tool's arguments in its input schema, and taking some out."""

import itertools
from collections.abc import Callable, Container, Iterator
from typing import Any, Final

from mcpsup.protocol.codec import Json, as_list, as_object

# The keywords whose schemas describe the same object as the schema that holds them.
_BRANCH_LISTS: Final = ("allOf", "anyOf", "oneOf")
_BRANCHES: Final = ("then", "else")
_MAX_REFERENCES: Final = 64  # that are replaced in one schema
_MAX_DEPTH: Final = 16  # of branches within branches


def names(schema: Json) -> set[str]:
    return set(_argument_names(_dereferenced(schema)))


def without(schema: Json, arguments: Container[str]) -> Json:
    """A schema that neither has nor needs these."""
    return dict(_without(arguments, _dereferenced(schema)))


def _dereferenced(root: Json) -> Json:
    """With each `$ref` that describes the arguments as a whole replaced by what it names."""
    replaced = itertools.count()

    def resolved(schema: Any, depth: int = 0) -> Any:
        if not isinstance(schema, dict) or depth > _MAX_DEPTH:
            return schema
        while isinstance(ref := schema.get("$ref"), str) and ref.startswith("#/"):
            target: Any = root
            for step in ref[2:].split("/"):
                target = as_object(target).get(step.replace("~1", "/").replace("~0", "~"))
            if next(replaced) >= _MAX_REFERENCES or not isinstance(target, dict):
                break
            rest = {key: value for key, value in schema.items() if key != "$ref"}
            schema = {**rest, **target, **_joined(rest, target)}
        return _each_branch(schema, lambda branch: resolved(branch, depth + 1))

    return dict(resolved(root))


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
    if isinstance(dependent := left.get("dependentRequired"), dict):
        left["dependentRequired"] = {
            name: _without(names, {"required": needs})["required"]
            for name, needs in dependent.items()
        }
    if left.get("oneOf") != schema.get("oneOf") and "anyOf" not in left:
        left["anyOf"] = left.pop("oneOf")  # a fixed argument may be what told the branches apart
    return left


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
