"""Matching URIs to RFC 6570 templates, closely enough to choose a server.

No regular expression is built from a template: a server could write one that takes for ever.
"""

import re
from typing import Final

_EXPRESSION: Final = re.compile(r"\{[^{}]*\}")


def fixed_start(template: str) -> str:
    """What every URI that fits the template starts with."""
    return _EXPRESSION.split(template, 1)[0]


def fit(template: str, uri: str) -> tuple[bool, int] | None:
    """How well `uri` fits, where higher is better; None if it does not fit at all."""
    literals = _EXPRESSION.split(template)
    if len(literals) == 1:
        return (True, len(uri)) if uri == template else None
    first, *middle, last = literals
    position, end = len(first), len(uri) - len(last)
    if position > end or not uri.startswith(first) or not uri.endswith(last):
        return None
    for literal in middle:
        position = uri.find(literal, position, end)
        if position < 0:
            return None
        position += len(literal)
    # A plain {name} stands for one segment. Servers often accept more, so that only ranks lower.
    spans_segments = re.search(r"\{[+#/]|\*\}", template) is not None
    same_depth = uri.partition("?")[0].count("/") == "".join(literals).count("/")
    return spans_segments or same_depth, sum(map(len, literals))
