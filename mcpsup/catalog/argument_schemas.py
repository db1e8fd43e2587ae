"""Finding a tool's arguments in its input schema, and taking some out."""

from collections.abc import Callable, Container, Iterator
from typing import Any, Final

from mcpsup.catalog.schema_references import References, restored
from mcpsup.protocol.codec import Json, as_list, as_object

# The keywords whose schemas describe the same object as the schema that holds them.
_BRANCH_LISTS: Final = ("allOf", "anyOf", "oneOf")
_BRANCHES: Final = ("then", "else")
_DEPENDENT: Final = ("dependentRequired", "dependentSchemas", "dependencies")
# These judge the arguments as a whole, and may refuse them once one is missing.
_OF_THE_WHOLE: Final = ("minProperties", "const", "enum", "unevaluatedProperties", "$ref")
_MAX_DEPTH: Final = 16  # of branches within branches


def names(schema: Json) -> set[str]:
    return set(_argument_names(_dereferenced(References(schema), schema)))


def without(schema: Json, arguments: Container[str]) -> Json:
    """A schema that neither has nor needs these, and accepts the rest of a valid call."""
    return restored(_without(arguments, _dereferenced(References(schema), schema)), schema)


def _dereferenced(references: References, schema: Any, depth: int = 0) -> Any:
    """With each `$ref` that describes the arguments as a whole replaced by what it names."""
    if not isinstance(schema, dict):
        return schema
    schema = references.as_read(schema) if depth > _MAX_DEPTH else references.replaced(schema)
    return _each_branch(schema, lambda branch: _dereferenced(references, branch, depth + 1))


def _without(names: Container[str], schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    left = _each_branch(schema, lambda branch: _needs_without(names, branch))
    if isinstance(properties := left.get("properties"), dict):
        left["properties"] = {name: one for name, one in properties.items() if name not in names}
    if isinstance(required := left.get("required"), list):
        left["required"] = [one for one in required if not (isinstance(one, str) and one in names)]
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
    maps = [key for key in _DEPENDENT if isinstance(schema.get(key), dict)]
    return (
        schema
        | {key: {name: change(one) for name, one in schema[key].items()} for key in maps}
        | {key: [change(branch) for branch in schema[key]] for key in lists}
        | {key: change(schema[key]) for key in _BRANCHES if key in schema}
    )
