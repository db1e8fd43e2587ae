"""Where a schema of an older draft means something else than the same text does in 2020-12."""

import re
from collections.abc import Iterator
from typing import Any, Final

import attrs

from mcpsup.protocol.codec import Json

_LATEST: Final = 2020
_DRAFT: Final = re.compile(r"json-schema\.org/draft[-/](\d{1,4})")
# The draft from which each keyword has had today's meaning.
_SINCE: Final = {
    keyword: draft
    for draft, keywords in {
        4: "allOf anyOf oneOf not multipleOf minProperties maxProperties required",
        6: "const contains propertyNames exclusiveMinimum exclusiveMaximum",
        7: "if then else",
        2019: "dependentRequired dependentSchemas minContains maxContains",
        2020: "prefixItems unevaluatedItems unevaluatedProperties",
    }.items()
    for keyword in keywords.split()
}


@attrs.frozen
class Dialect:
    """What must be known of a whole schema in order to read a part of it."""

    draft: int  # the oldest that any part declares
    has_one_base: bool  # no part has an `$id` of its own, under which "#" would mean that part
    has_unevaluated_items: bool

    def reads(self, keyword: str, *, beside_ref: bool) -> bool:
        """Whether the keyword has its meaning of today. Up to draft 7, a `$ref` stood alone."""
        return self.draft >= _SINCE.get(keyword, 0) and not (beside_ref and self.draft <= 7)

    @property
    def is_stricter(self) -> bool:
        """Whether it may refuse what the same keywords now accept, such as 1.0 for an integer."""
        return self.draft <= 4


def dialect(root: Json) -> Dialect:
    parts = list(_objects(root))
    declared = (part["$schema"] for part in parts if isinstance(part.get("$schema"), str))
    draft = min((int(one[1]) for one in map(_DRAFT.search, declared) if one), default=_LATEST)
    keys = ("$id", "id") if draft <= 4 else ("$id",)
    ids = (part.get(key) for part in parts[1:] for key in keys)
    return Dialect(
        draft=draft,
        has_one_base=not any(isinstance(one, str) and not one.startswith("#") for one in ids),
        has_unevaluated_items=any("unevaluatedItems" in part for part in parts),
    )


def _objects(root: Json) -> Iterator[Json]:
    """The root, and then every object in it."""
    waiting: list[Any] = [root]
    while waiting:
        if isinstance(value := waiting.pop(), dict):
            yield value
            waiting += value.values()
        elif isinstance(value, list):
            waiting += value
