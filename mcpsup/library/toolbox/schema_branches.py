"""Turning the branches at the root of a repaired schema into one object, as model APIs demand."""

from collections import Counter
from typing import Final

from mcpsup.protocol.codec import Json, as_text

COMBINATORS: Final = ("allOf", "anyOf", "oneOf")


def flatten(node: Json) -> None:
    """Replace combinators by the union of their branches' properties. It accepts no less."""
    is_closed = _is_closed(node)
    for combinator in COMBINATORS:
        branches = [one for one in node.pop(combinator, []) if _may_be_object(one)]
        options: dict[str, dict[str, Json]] = {}
        for branch in branches:
            flatten(branch)
            for name, one in branch.get("properties", {}).items():
                options.setdefault(name, {})[as_text(one)] = one
        # An open alternative that does not name a property allows any value for it.
        is_choice = combinator != "allOf" and not is_closed
        lenient = [one for one in branches if is_choice and not _is_closed(one)]
        named = Counter(name for one in lenient for name in one.get("properties", ()))
        for name, kinds in options.items():
            if named[name] < len(lenient):
                kinds["{}"] = {}
            merged = {"allOf" if combinator == "allOf" else "anyOf": list(kinds.values())}
            one = merged if len(kinds) > 1 else next(iter(kinds.values()))
            node.setdefault("properties", {}).setdefault(name, one)
        if branches:
            node.pop("additionalProperties", None)
            _merge_required(node, [branch.get("required", []) for branch in branches], combinator)


def _is_closed(node: Json) -> bool:
    """Whether it allows only the properties that it names."""
    return node.get("additionalProperties") is False and not node.get("patternProperties")


def _may_be_object(node: Json) -> bool:
    return "object" in node.get("type", "object")


def _merge_required(node: Json, lists: list[list[str]], combinator: str) -> None:
    needed = set().union(*lists) if combinator == "allOf" else set(lists[0]).intersection(*lists)
    named = [*node.get("required", []), *(name for one in lists for name in one if name in needed)]
    if named:
        node["required"] = list(dict.fromkeys(named))
    choices = [" and ".join(name for name in one if name not in needed) for one in lists]
    if all(choices):
        advice = f"Give {', or '.join(dict.fromkeys(choices))}."
        node["description"] = f"{node.get('description', '')} {advice}".strip()
