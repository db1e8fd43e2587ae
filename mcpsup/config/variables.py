"""`${VAR}`, `${VAR:-default}` and `${secret:NAME}` in a config's strings."""

import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Final

from mcpsup.config import placeholders
from mcpsup.config.files import MAX_DEPTH
from mcpsup.config.model import Secret
from mcpsup.text import printable, quoted, suggestion

# Anything else in braces, such as a shell's ${1} or ${file%.txt}, stays as it is.
_REFERENCE: Final = re.compile(
    r"""
    \$\$\{
    | \$\{ (?:env:)? (?P<name>[A-Za-z_]\w*+) (?: :- (?P<default> (?:[^{}]|\{[^{}]*+\})*+ ) )? \}
    | \$\{ optional: (?P<optional>[A-Za-z_]\w*+) \}
    | \$\{ secret: (?P<secret>[^{}]*+) \}
    | \$\{ (?P<foreign> (?:input|file|config|command) : [^{}]*+ ) \}
    """,
    re.VERBOSE | re.ASCII,
)
# Such as ${secrets:NAME}, or ${{ secrets.NAME }} as in a GitHub workflow.
_MISSPELT_SECRET: Final = re.compile(r"(?<!\$)\$\{\{? *+(?i:secrets?)[:.] *+([\w.-]++) *+\}")
NO_SECRET_HERE: Final = (
    'a secret can be used only in "env", "args", "url", "headers", "proxy", "auth", and the '
    '"arguments" of "afterStart", "health.tool" and "toolOverrides".'
)


class Unset(Exception):
    """A reference has no value here."""


class Variables:
    """Expands references, and remembers the values that it put in."""

    def __init__(
        self, values: Mapping[str, str], read_file: Callable[[str], str], referenced: set[str]
    ) -> None:
        self._referenced = referenced
        self._read_file = read_file
        self._values = values
        self.used: dict[str, str] = {}
        self._secrets: Mapping[str, Secret] | None = None  # while they may be used
        self._placed = 0  # placeholders, in the current string

    def expand_with(self, secrets: Mapping[str, Secret], value: Any) -> Any:
        """As `expand`, for a key that can hold secrets. Each becomes its placeholder."""
        self._secrets = secrets
        try:
            return self.expand(value)
        finally:
            self._secrets = None

    def expand(self, value: Any, depth: int = 0) -> Any:
        """Expand a string, or the strings at any depth inside a list or an object.

        An object's member is left out if it is an `${optional:VAR}` that has no value.
        """
        if depth > MAX_DEPTH:
            raise ValueError(f"this is nested more than {MAX_DEPTH} levels deep")
        if isinstance(value, list | tuple):
            return [self.expand(member, depth + 1) for member in value]
        if isinstance(value, Mapping):
            expanded = {key: self.expand(member, depth + 1) for key, member in value.items()}
            return {key: one for key, one in expanded.items() if not _is_absent(value[key], one)}
        return self._expand_text(value)

    def _expand_text(self, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        self._placed = 0
        text = _REFERENCE.sub(self._replace, value)
        if self._secrets:
            _refuse_misspellings(value, self._secrets)
            placeholders.refuse_imitations(text, self._secrets.values(), genuine=self._placed)
        return text

    def _secret(self, name: str) -> str:
        if self._secrets is None:
            raise ValueError(NO_SECRET_HERE)
        if (secret := self._secrets.get(name)) is None:
            advice = suggestion(name, self._secrets, limit=1)
            advice = advice or ' Define it in "secrets", at the top level of the config.'
            raise ValueError(f"there is no secret {quoted(name)}.{advice}")
        if secret.problem is not None:
            problem = f"the secret {quoted(name)} cannot be used: {secret.problem}"
            raise ValueError(problem) if secret.is_invalid else Unset(problem)
        self._placed += 1
        return placeholders.of(secret)

    def _replace(self, found: re.Match[str]) -> str:
        name = found["name"] or found["optional"]
        default = "" if found["optional"] else found["default"]
        if found["foreign"]:
            return self._foreign(*found["foreign"].split(":", 1))
        if found["secret"] is not None:
            return self._secret(found["secret"])
        if name is None:
            return "${"
        self._referenced.add(name)
        value = self._values.get(name)
        if not value and default is not None:
            return _REFERENCE.sub(self._replace, default)
        if value is None:
            raise Unset(
                f"the variable {name} is not set. Set it, or write ${{{name}:-}} to allow that."
            )
        self.used[name] = value
        return value

    def _foreign(self, kind: str, what: str) -> str:
        name = foreign_name(kind, what)
        self._referenced.add(name)
        value = self._read_file(what) if kind == "file" else self._values.get(name)
        if value is None:
            raise Unset(
                f"${{{kind}:{printable(what)}}} has a value only inside the host that it was "
                f"written for. Put the value in the environment variable {name}."
            )
        self.used[name] = value
        return value


def _refuse_misspellings(written: str, secrets: Mapping[str, Secret]) -> None:
    """Or else the server would get that text as its key."""
    for found in _MISSPELT_SECRET.finditer(written):
        if found[1] in secrets and found[0] != (right := f"${{secret:{found[1]}}}"):
            raise ValueError(f"to use the secret {quoted(found[1])}, write {right}")


def _is_absent(written: Any, expanded: Any) -> bool:
    found = _REFERENCE.fullmatch(written) if isinstance(written, str) else None
    return bool(found and found["optional"]) and not expanded.strip()


def foreign_name(kind: str, what: str) -> str:
    """The variable that stands in for a reference such as `${input:ID}`."""
    return re.sub(r"[^A-Z0-9]", "_", f"MCPSUP_{kind}_{what}".upper())


def names_in(value: Any) -> Iterator[str]:
    """The variables that `value` refers to, whether they are set or not."""
    if isinstance(value, list | tuple | Mapping):
        for one in value.values() if isinstance(value, Mapping) else value:
            yield from names_in(one)
    for found in _REFERENCE.finditer(value) if isinstance(value, str) else ():
        if name := found["name"] or found["optional"]:
            yield from (name, *names_in(found["default"]))


def secrets_in(value: Any) -> Iterator[str]:
    """The secrets that `value` refers to, whether they are defined or not."""
    if isinstance(value, list | tuple | Mapping):
        for one in value.values() if isinstance(value, Mapping) else value:
            yield from secrets_in(one)
    for found in _REFERENCE.finditer(value) if isinstance(value, str) else ():
        yield from filter(None, (found["secret"], *secrets_in(found["default"])))


def pieces(text: str) -> Iterator[tuple[str, str]]:
    """Each stretch of plain text, unescaped, with the reference that follows it, if any."""
    plain, done = [], 0
    for found in _REFERENCE.finditer(text):
        plain.append(text[done : found.start()])
        done = found.end()
        if found[0] == "$${":
            plain.append("${")
        else:
            yield "".join(plain), found[0]
            plain = []
    yield "".join([*plain, text[done:]]), ""


def literal(text: str) -> str:
    """`text`, written so that expanding it changes nothing."""
    return text.replace("${", "$${")


def with_files_from(value: Any, folder: Path) -> Any:
    """`value`, with each `${file:…}` meaning the same from any other folder."""
    if isinstance(value, list):
        return [with_files_from(one, folder) for one in value]
    if isinstance(value, Mapping):
        return {key: with_files_from(one, folder) for key, one in value.items()}

    def anchored(found: re.Match[str]) -> str:
        kind, _, path = (found["foreign"] or "").partition(":")
        return f"${{file:{folder / path}}}" if kind == "file" and path[:1] != "~" else found[0]

    return _REFERENCE.sub(anchored, value) if isinstance(value, str) else value


def as_data(value: Any, path: tuple[str, ...]) -> tuple[Any, list[str]]:
    """`value`, written so that nothing in it expands, and a warning for what looks meant to."""
    looks_meant: dict[str, None] = {}

    def escaped(one: Any, where: tuple[str, ...]) -> Any:
        if isinstance(one, Mapping):
            return {key: escaped(member, (*where, str(key))) for key, member in one.items()}
        if isinstance(one, list | tuple):
            return [escaped(member, where) for member in one]
        if isinstance(one, str) and _REFERENCE.search(one):
            looks_meant[printable(".".join(where))] = None
        return literal(one) if isinstance(one, str) else one

    advice = "this looks like a reference, and is taken as it is. To expand it, give expand=True."
    return escaped(value, path), [f"{where}: {advice}" for where in looks_meant]
