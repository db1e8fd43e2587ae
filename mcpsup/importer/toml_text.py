"""Changing members of one table in TOML text, statement by statement.

tomlkit only writes the new ones. Left to edit a document, it drops the comments between tables, and
can put a header above top-level keys.
"""

import re
import tomllib
from collections.abc import Collection, Iterator, Mapping
from typing import Any, Final

from mcpsup.config.dialects.hosts import dig
from mcpsup.config.files import KeyPath

_KEY: Final = re.compile(r"""\s*+(\[*+)((?:"(?:[^"\\]|\\.)*+"|'[^']*+'|[\w. \t-])++)[\]=]""")


def edited(text: str, place: KeyPath, remove: Collection[str], add: Mapping[str, Any]) -> str:
    import tomlkit

    gone, kept, was_dropped = {(*place, name) for name in (*remove, *add)}, [], False
    for path, is_header, statement in _statements(text):
        if path == place and not is_header:  # an inline table, which cannot be added to
            old = dig(tomllib.loads(text), place)
            add = {**{name: one for name, one in old.items() if name not in remove}, **add}
        elif path[: len(place) + 1] in gone or (was_dropped and not statement.strip()):
            was_dropped = True
        else:
            kept.append(statement)
            was_dropped = False
    if not add:
        return "".join(kept)
    new = _without_nulls(add)
    for key in reversed(place):
        new = {key: new}
    return "\n\n".join(filter(None, ["".join(kept).rstrip(), tomlkit.dumps(new)]))


def _statements(text: str) -> Iterator[tuple[KeyPath, bool, str]]:
    """Each statement, with its whole path and whether it is a header. Comments have no path."""
    table: KeyPath = ()
    statement = ""
    for line in re.findall(r".*\n|.+", text):
        statement += line
        try:
            tomllib.loads(statement)
        except tomllib.TOMLDecodeError:
            continue  # its value goes on
        if (found := _KEY.match(statement)) is None:
            yield (), False, statement
        elif found[1]:
            yield (table := _path(found[2])), True, statement
        else:
            yield table + _path(found[2]), False, statement
        statement = ""


def _path(dotted: str) -> KeyPath:
    path, value = [], tomllib.loads(f"{dotted} = 0")
    while value:
        key, value = value.popitem()
        path.append(key)
    return tuple(path)


def _without_nulls(value: Any) -> Any:
    if not isinstance(value, Mapping):
        return value
    return {key: _without_nulls(one) for key, one in value.items() if one is not None}
