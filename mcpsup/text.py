"""Wording for messages, and making others' text safe to show."""

import heapq
import re
from collections.abc import Iterable
from typing import Final

_SCORED: Final = 200
_COLOUR: Final = re.compile(r"\x1b\[[0-9;]*m")
# Control characters, line separators, direction overrides and halves of surrogate pairs.
_UNPRINTABLE: Final = re.compile(
    r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)


def printable(text: str) -> str:
    """`text` as one line that cannot drive a terminal or forge a log record."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], _COLOUR.sub("", text))


def printable_lines(text: str) -> str:
    """Like `printable`, but line breaks stay."""
    return "\n".join(printable(line) for line in re.split(r"\r?\n", text))


def whole_characters(text: str) -> str:
    """`text` without halves of surrogate pairs, which cannot be encoded."""
    return text if text.isascii() else re.sub(r"[\ud800-\udfff]", "\ufffd", text)


def summary(text: str, limit: int) -> str:
    return shorten(" ".join(text[: 10 * limit].split()), limit)


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def quoted(text: str) -> str:
    return f'"{printable(shorten(text, 200))}"'


def suggestion(name: str, known: Iterable[str], *, limit: int = 3) -> str:
    """A sentence with the names nearest to `name`, led by a space; or nothing."""
    import difflib

    name, known = name[:200], list(known)
    # A bare name lacks its prefix, which can be too long for a similarity score to forgive.
    near = [other for other in known if name and other.endswith(f"_{name}")]
    # Scoring is slow, so in a large catalog only the names with most letters in common get it.
    letters = set(name)
    likely = heapq.nsmallest(_SCORED, known, key=lambda other: len(letters ^ set(other[:200])))
    near += difflib.get_close_matches(name, likely, limit)
    names = [quoted(other) for other in dict.fromkeys(near)][:limit]
    return f" Did you mean {' or '.join(names)}?" if names else ""


def seconds(value: float) -> str:
    return f"{round(value, 2):g} s"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def megabytes(size: float) -> str:
    return f"{size / 1e6:,.0f} MB"
