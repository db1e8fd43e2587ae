"""Changing members of one table in TOML text, statement by statement.

tomlkit only writes the new ones. Left to edit a document, it drops the comments between tables, and
can put a header above top-level keys.
"""

import re
import tomllib
from collections.abc import Collection, Iterator, Mapping
from typing import Any, Final

from mcpsup.config.files import KeyPath

_KEY: Final = re.compile(r"""\s*+(\[*+)((?:"(?:[^"\\]|\\.)*+"|'[^']*+'|[\w. \t-])++)[\]=]""")
_LINE: Final = re.compile(r"[^\r\n]*+(?:\r*\n|\r)|[^\r\n]++")
_LINE_END: Final = re.compile(r"\r*\n|\r")
_MAY_CLOSE: Final = re.compile(r"""[\]}]|"{3}|'{3}""")


def edited(text: str, place: KeyPath, remove: Collection[str], add: Mapping[str, Any]) -> str:
    """New tables go to the end, after a blank line that is removed again with them."""
    line_end = found[0] if (found := _LINE_END.search(text)) else "\n"
    is_open = bool(text) and not text.endswith(("\r", "\n"))  # its last line has no end
    gone, kept, was_dropped = {(*place, name) for name in (*remove, *add)}, [], False
    for path, is_header, statement in _statements(text + line_end * is_open):
        if path == place and not is_header:
            kept.append(_edited_inline(statement, remove, add).replace("\n", line_end))
            add, was_dropped = {}, False
        elif path[: len(place) + 1] in gone or (was_dropped and not statement.strip()):
            was_dropped = True
        else:
            kept.append(statement)
            was_dropped = False
    if was_dropped and kept and not kept[-1].strip():
        kept.pop()
    if add:
        kept += [line_end * bool(kept), _tables(place, add).replace("\n", line_end)]
    result = "".join(kept)
    return result.removesuffix(line_end) if is_open else result


def _tables(place: KeyPath, members: Mapping[str, Any]) -> str:
    import tomlkit

    new = _without_nulls(members)
    for key in reversed(place):
        new = {key: new}
    return tomlkit.dumps(new)


def _edited_inline(statement: str, remove: Collection[str], add: Mapping[str, Any]) -> str:
    """`KEY = {…}`, which no later table can add to."""
    import tomlkit

    document = tomlkit.parse(_LINE_END.sub("\n", statement))
    table: Any = document
    for key in _path(_key_of(statement)):
        table = table[key]
    for name in {*remove, *add} & set(table):
        del table[name]
    for name, value in _without_nulls(add).items():
        holder: Any = tomlkit.inline_table()
        holder.update({name: value})
        table[name] = tomlkit.value(holder.item(name).as_string())
    return tomlkit.dumps(document)


def _key_of(statement: str) -> str:
    return found[2] if (found := _KEY.match(statement)) else ""


def _statements(text: str) -> Iterator[tuple[KeyPath, bool, str]]:
    """Each statement, with its whole path and whether it is a header. Comments have no path."""
    table: KeyPath = ()
    lines = []
    for line in _LINE.findall(text):
        lines.append(line)
        if len(lines) > 1 and not _MAY_CLOSE.search(line):
            continue
        statement = "".join(lines)
        try:
            tomllib.loads(_LINE_END.sub("\n", statement))
        except tomllib.TOMLDecodeError:
            continue  # its value goes on
        if (found := _KEY.match(statement)) is None:
            yield (), False, statement
        elif found[1]:
            yield (table := _path(found[2])), True, statement
        else:
            yield table + _path(found[2]), False, statement
        lines = []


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
