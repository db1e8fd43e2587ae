"""Matching tools' names against a list of patterns, however long that list is."""

import functools
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase


class Patterns:
    """A list of glob patterns. Plain names are looked up, and only the rest are tried in turn."""

    def __init__(self, patterns: tuple[str, ...]) -> None:
        self._plain = frozenset(patterns)
        self._wild = [one for one in dict.fromkeys(patterns) if re.search(r"[*?\[]", one)]

    def matching(self, *names: str) -> Iterator[str]:
        """The patterns that match any of these names. One may come more than once."""
        yield from (name for name in names if name in self._plain)
        yield from (one for one in self._wild if any(fnmatchcase(name, one) for name in names))

    def match(self, *names: str) -> bool:
        return next(self.matching(*names), None) is not None


def matches(patterns: tuple[str, ...], *names: str) -> bool:
    """Whether any pattern matches any name. A loop over many tools should keep a `Patterns`."""
    return bool(patterns) and _compiled(patterns).match(*names)


_compiled = functools.lru_cache(256)(Patterns)
