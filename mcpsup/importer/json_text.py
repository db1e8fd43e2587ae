"""Changing members of one object in JSON text, with its comments and layout kept.

A new member is written the way its neighbours are. Removing it again takes away exactly what was
inserted, except that an object which is left with only white space in it becomes `{}`.
"""

import json
import re
from collections.abc import Collection, Mapping
from typing import Any, Final

import attrs

from mcpsup.config.files import KeyPath, without_comments

_TOKEN: Final = re.compile(r'"(?:[^"\\]|\\.)*+"|[\[\]{},:]|[^\s\[\]{},:"]+')
_LINE_END: Final = re.compile(r"\r*\n|\r")
_SHORT_LIST: Final = 80  # characters, up to which a list stays on one line


@attrs.frozen
class _Member:
    """Where one member of a JSON object is in the text."""

    name: str
    start: int
    value: int  # where that starts
    end: int
    comma: int | None


def edited(text: str, place: KeyPath, remove: Collection[str], add: Mapping[str, Any]) -> str:
    start = _plain(text).index("{")
    for depth, key in enumerate(place):
        found = [one for one in _members(text, start)[0] if one.name == key]
        if not found or text[found[-1].value] != "{":
            nested = dict(add)
            for inner in reversed(place[depth + 1 :]):
                nested = {inner: nested}
            return edited(text, place[:depth], [key], {key: nested})
        start = found[-1].value
    while found := [one for one in _members(text, start)[0] if one.name in (*remove, *add)]:
        text = _without(text, start, found[0])
    for name, value in add.items():
        text = _with(text, start, name, value)
    return text


def _plain(text: str) -> str:
    """The text without comments and with only LF to end a line. Every offset stays the same."""
    return without_comments(text.replace("\r", "\n"))


def _members(text: str, start: int) -> tuple[list[_Member], int]:
    """The members of the object that opens at `start`, and the offset at which it closes."""
    members, depth, tokens = [], 0, list[re.Match[str]]()
    for token in _TOKEN.finditer(_plain(text), start + 1):
        if depth == 0 and token[0] in ",}":
            if tokens:
                comma = token.start() if token[0] == "," else None
                name, begins = json.loads(tokens[0][0]), tokens[0].start()
                members.append(_Member(name, begins, tokens[2].start(), tokens[-1].end(), comma))
            if token[0] == "}":
                return members, token.start()
            tokens = []
        else:
            depth += (token[0] in "[{") - (token[0] in "]}")
            tokens.append(token)
    raise ValueError("the object never closes")


def _without(text: str, start: int, member: _Member) -> str:
    members, close = _members(text, start)
    before, after = text[: member.start], text[member.end :]
    if member.comma is not None:
        after = text[member.end : member.comma] + text[member.comma + 1 :]
    elif len(members) > 1 and (comma := members[-2].comma) is not None:
        before = before[:comma] + before[comma + 1 :]
    if len(members) == 1 and not (before[start + 1 :] + after[: close - len(text)]).strip():
        return text[: start + 1] + text[close:]
    margin, rest = before.rstrip(" \t"), after.lstrip(" \t")
    begins_line, ends_line = margin.endswith(("\r", "\n")), rest.startswith(("\r", "\n"))
    if begins_line and ends_line:
        return margin.removesuffix("\n").removesuffix("\r") + rest
    if begins_line or (member == members[0] and not ends_line):
        return before + rest  # what follows takes its place
    return margin + after


def _with(text: str, start: int, name: str, value: Any) -> str:
    members, close = _members(text, start)
    last = members[-1] if members else None
    comma = "," if last and last.comma is not None else ""  # a trailing one, as the last has
    line_end = found[0] if (found := _LINE_END.search(text)) else "\n"
    unit = found[1] if (found := re.search(r'[\r\n]([ \t]+)"', text)) else "  "
    outer = _indent(text, start)
    end = len(text[:close].rstrip())  # of the last member or comment
    if closing_line := _LINE_END.search(text, end, close):
        indent = _indent(text, last.start) if last else outer + unit
        member = _member(name, value, unit).replace("\n", line_end + indent)
        at, new = closing_line.start(), line_end + indent + member + comma
    elif end == start + 1:
        member = _member(name, value, unit).replace("\n", line_end + outer + unit)
        return text[:end] + line_end + outer + unit + member + line_end + outer + text[close:]
    else:
        at, new = end, f" {_one_line(name)}: {_one_line(value)}{comma}"
    text = text[:at] + new + text[at:]
    return f"{text[: last.end]},{text[last.end :]}" if last and not comma else text


def _indent(text: str, offset: int) -> str:
    """That of the line which the offset is on."""
    line = text[max(text.rfind("\n", 0, offset), text.rfind("\r", 0, offset)) + 1 : offset]
    return line[: len(line) - len(line.lstrip(" \t"))]


def _member(name: str, value: Any, unit: str) -> str:
    if isinstance(value, Mapping) and value:
        inner = ",\n".join(_member(key, one, unit) for key, one in value.items())
        written = "{" + f"\n{inner}".replace("\n", f"\n{unit}") + "\n}"
    elif len(written := _one_line(value)) > _SHORT_LIST:
        written = json.dumps(value, indent=unit, ensure_ascii=False)
    return f"{_one_line(name)}: {written}"


def _one_line(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
