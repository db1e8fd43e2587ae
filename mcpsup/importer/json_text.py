"""Changing members of one object in JSON text, with its comments and layout kept."""

import json
import re
from collections.abc import Collection, Mapping
from typing import Any, Final

import attrs

from mcpsup.config.files import KeyPath, without_comments

_TOKEN: Final = re.compile(r'"(?:[^"\\]|\\.)*+"|[\[\]{},:]|[^\s\[\]{},:"]+')


@attrs.frozen
class _Member:
    """Where one member of a JSON object is in the text."""

    name: str
    start: int
    value: int  # where that starts
    end: int
    comma: int | None


def edited(text: str, place: KeyPath, remove: Collection[str], add: Mapping[str, Any]) -> str:
    start = without_comments(text).index("{")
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


def _members(text: str, start: int) -> tuple[list[_Member], int]:
    """The members of the object that opens at `start`, and the offset at which it closes."""
    members, depth, tokens = [], 0, list[re.Match[str]]()
    for token in _TOKEN.finditer(without_comments(text), start + 1):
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
    members = _members(text, start)[0]
    before, after = text[: member.start], text[member.end :]
    if member.comma is not None:
        after = text[member.end : member.comma] + text[member.comma + 1 :]
    elif len(members) > 1 and (comma := members[-2].comma) is not None:
        before = before[:comma] + before[comma + 1 :]
    has_own_line = before.rstrip(" \t").endswith("\n") and after.lstrip(" \t").startswith("\n")
    return before.rstrip(" \t")[:-1] + after.lstrip(" \t") if has_own_line else before + after


def _with(text: str, start: int, name: str, value: Any) -> str:
    members, close = _members(text, start)
    unit = found[1] if (found := re.search(r'\n([ \t]+)"', text)) else "  "
    line = text[text.rfind("\n", 0, start) + 1 : start]
    outer = line[: len(line) - len(line.lstrip())]
    member = f"\n{json.dumps(name)}: {json.dumps(value, indent=unit, ensure_ascii=False)}"
    before = text[:close].rstrip()
    if members and members[-1].comma is None:
        before = f"{before[: members[-1].end]},{before[members[-1].end :]}"
    return before + member.replace("\n", f"\n{outer}{unit}") + f"\n{outer}" + text[close:]
