"""`${VAR}` and `${VAR:-default}` in a config's strings."""

import re
from collections.abc import Mapping
from typing import Any, Final

# Anything else in braces, such as a shell's ${1} or ${file%.txt}, stays as it is.
_REFERENCE: Final = re.compile(
    r"""
    \$\$\{
    | \$\{ (?:env:)? (?P<name>[A-Za-z_]\w*+) (?: :- (?P<default> (?:[^{}]|\{[^{}]*+\})*+ ) )? \}
    | \$\{ (?P<foreign> (?:input|file|config|command) : [^{}]*+ ) \}
    """,
    re.VERBOSE | re.ASCII,
)


class Unset(Exception):
    """A reference has no value here."""


class Variables:
    """Expands references, and remembers the values that it put in."""

    def __init__(self, values: Mapping[str, str]) -> None:
        self._values = values
        self.used: dict[str, str] = {}

    def expand(self, value: Any) -> Any:
        """Expand a string, or the strings directly inside a list or an object."""
        if isinstance(value, list | tuple):
            return [self._expand_text(member) for member in value]
        if isinstance(value, Mapping):
            return {key: self._expand_text(member) for key, member in value.items()}
        return self._expand_text(value)

    def _expand_text(self, value: Any) -> Any:
        return _REFERENCE.sub(self._replace, value) if isinstance(value, str) else value

    def _replace(self, found: re.Match[str]) -> str:
        name, default = found["name"], found["default"]
        if found["foreign"]:
            raise Unset(
                f"{found[0]} has a value only inside the host that it was written for. "
                "Put the value in an environment variable and write ${NAME}."
            )
        if name is None:
            return "${"
        value = self._values.get(name)
        if not value and default is not None:
            return _REFERENCE.sub(self._replace, default)
        if value is None:
            raise Unset(
                f"the variable {name} is not set. Set it, or write ${{{name}:-}} to allow that."
            )
        self.used[name] = value
        return value


def literal(text: str) -> str:
    """`text`, written so that expanding it changes nothing."""
    return text.replace("${", "$${")
