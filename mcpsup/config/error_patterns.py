"""Reading `restart.onError`, and refusing the patterns that cannot mean what they say."""

import re
from typing import Any, Final

from mcpsup.config import values
from mcpsup.text import quoted

_SET: Final = re.compile(r"\[!?+\]?+[^\]]*+(\]?)")
_BRACKET: Final = 'For a "[" in the text, write "[[]"'


def read(value: Any) -> tuple[str, ...]:
    patterns = values.words(value)
    for pattern in patterns:
        if mistake := _mistake(pattern):
            raise ValueError(f"the pattern {quoted(pattern)} {mistake}")
    return patterns


def _mistake(pattern: str) -> str | None:
    if not pattern.strip():
        return "is empty"
    if pattern.startswith((".*", ".+", "^", "(?")):
        return 'is a regular expression. Write a glob, such as "*has been closed*"'
    for found in _SET.finditer(pattern):
        if not found[1]:
            return f'has a "[" without a "]". {_BRACKET}'
        # As in "*[Errno 32]*", which nearly every error would match.
        if any(list(word) != sorted(word) for word in re.findall(r"[^\W\d]{4,}", found[0])):
            return f"takes {quoted(found[0])} for any one of those characters. {_BRACKET}"
        if any(low > high for low, high in re.findall(r"(.)-(.)", found[0][1:-1].lstrip("!"))):
            return f"has a range that runs backwards in {quoted(found[0])}"
    return None
