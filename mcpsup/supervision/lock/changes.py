"""The differences between what servers say and what a lock file pins."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Final, Literal

import attrs

_MOST_COMPARED: Final = 1000  # lines of one text, past which it is shown whole: difflib is slow


@attrs.frozen(kw_only=True)
class LockChange:
    """One tool, or a server's instructions, that differs from the lock file.

    `str(change)` is the difference, and is safe to print. `before` and `after` usually hold one
    definition each, and several if the server's processes disagree.
    """

    server: str
    tool: str | None  # by the server's own name; None for its instructions
    before: tuple[Any, ...] = attrs.field(hash=False)
    after: tuple[Any, ...] = attrs.field(hash=False)
    file: Path  # the lock file

    @property
    def kind(self) -> Literal["added", "removed", "changed"]:
        return "changed" if self.before and self.after else "added" if self.after else "removed"

    def __str__(self) -> str:
        from mcpsup.supervision.lock.visible import escape_unseen

        what = "instructions" if self.tool is None else f'tool "{self.tool}"'
        lines = [f"{self.server}: {self.kind} {what}", *_difference(self.before, self.after)]
        return "\n".join(map(escape_unseen, lines))


def is_among(definition: Any, others: Iterable[Any]) -> bool:
    """Unlike `in`, this tells `true` from 1."""
    return json.dumps(definition) in map(json.dumps, others)


def _difference(before: tuple[Any, ...], after: tuple[Any, ...]) -> Iterator[str]:
    """Each line begins with a mark, so that no text can pass for a heading."""
    if not after:
        return
    for number, new in enumerate(after, 1):
        is_pinned = is_among(new, before)
        if len(after) > 1:
            yield f"  form {number} of {len(after)}{' (accepted before)' * is_pinned}"
        if not is_pinned:
            yield from _compared(dict(_members(before[0])) if before else {}, dict(_members(new)))
        elif len(after) == 1:
            yield "  its other forms are gone"


def _compared(old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[str]:
    for place in {**new, **old}:
        before, after = (one[place].split("\n") if place in one else [] for one in (old, new))
        if before == after:
            continue
        if place and len(before) <= 1 and len(after) <= 1:
            yield from (f"- {place}: {line}" for line in before)
            yield from (f"+ {place}: {line}" for line in after)
        else:
            yield from [f"  {place}:"] if place else ()
            yield from (f"{mark}   {line}" for mark, line in _lines(before, after))


def _lines(before: list[str], after: list[str]) -> Iterable[tuple[str, str]]:
    """All of both texts, since a new line can change the meaning of the others."""
    import difflib

    steps: Iterable[tuple[str, int, int, int, int]] = [("replace", 0, len(before), 0, len(after))]
    if len(before) + len(after) <= _MOST_COMPARED:
        steps = difflib.SequenceMatcher(None, before, after).get_opcodes()
    for step, old_start, old_end, start, end in steps:
        if step != "equal":
            yield from (("-", line) for line in before[old_start:old_end])
        yield from ((" " if step == "equal" else "+", line) for line in after[start:end])


def _members(value: Any, place: str = "") -> Iterator[tuple[str, str]]:
    """Each value with its path, such as `inputSchema.required`. No two have the same path."""
    if isinstance(value, dict) and value:
        for key, one in value.items():
            name = key if key.replace("$", "_").isidentifier() else json.dumps(key)
            yield from _members(one, f"{place}.{name}" if place else name)
    elif isinstance(value, list) and any(isinstance(one, dict) for one in value):
        for index, one in enumerate(value):
            yield from _members(one, f"{place}[{index}]")
    elif isinstance(value, str) and (not place or "\n" in value):
        yield place, value.replace("\r\n", "\n").replace("\t", "    ")
    else:
        yield place, json.dumps(value, ensure_ascii=False)
