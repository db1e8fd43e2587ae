"""The defaults of VS Code's `inputs`, which stand in for what it would have asked the user."""

import re
from collections.abc import Mapping
from typing import Any, Final

from mcpsup.config.dialects.hosts import dig
from mcpsup.config.variables import foreign_name
from mcpsup.protocol.codec import as_object

_INPUT: Final = re.compile(r"(?<!\$)\$\{input:([^{}]*+)\}")
# What the default of a reference can hold and still be read as the same text.
_PLAIN: Final = re.compile(r"(?:[^{}]|(?<!\$)\{[^{}]*+\})*+")


def defaults_in(data: Any) -> dict[str, str]:
    lists = (dig(data, path) for path in (("inputs",), ("mcp", "inputs")))
    inputs = (as_object(one) for listed in lists if isinstance(listed, list) for one in listed)
    return {
        str(one.get("id")): one["default"]
        for one in inputs
        if isinstance(one.get("default"), str) and _PLAIN.fullmatch(one["default"])
    }


def with_defaults(value: Any, defaults: Mapping[str, str]) -> Any:
    """`value`, with each input that has a default as a variable that has it."""
    if isinstance(value, list):
        return [with_defaults(one, defaults) for one in value]
    if isinstance(value, Mapping):
        return {key: with_defaults(one, defaults) for key, one in value.items()}

    def replace(found: re.Match[str]) -> str:
        if found[1] not in defaults:
            return found[0]
        return f"${{{foreign_name('input', found[1])}:-{defaults[found[1]]}}}"

    return _INPUT.sub(replace, value) if isinstance(value, str) else value
