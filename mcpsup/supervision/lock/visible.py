"""Showing every character of a server's text, since a model also reads those that hide."""

import re
from collections.abc import Callable
from typing import Final

_UNUSUAL: Final = re.compile(r"[^ -~]")
# Python calls these printable, but they draw nothing: joiners, fillers and variation selectors.
_BLANK: Final = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    r"\U0001d159\U000e0100-\U000e01ef]"
)


def escape_unseen(text: str, escape: Callable[[str], str] = lambda one: ascii(one)[1:-1]) -> str:
    """`text` with escapes for its control characters, and for all that cannot be seen."""

    def shown(found: re.Match[str]) -> str:
        is_seen = found[0].isprintable() and not _BLANK.match(found[0])
        return found[0] if is_seen else escape(found[0])

    return _UNUSUAL.sub(shown, text)
