"""Ranked search over names and descriptions, which forgives typos.

An item scores for each word of the query: more for a rare word, more in its name than in its
description, and more for the word itself than for another form or a near miss. There is no inverted
index. Scanning 5,000 short strings takes a millisecond, where building one would take a hundred.
"""

import functools
import math
import re
import string
from collections.abc import Iterable, Iterator, Sequence
from typing import Final, Generic, TypeVar

from mcpsup.protocol.codec import Json, as_object

T = TypeVar("T")

MAX_WORDS: Final = 32
_MAX_TEXT: Final = 2000
_NAME_WEIGHT: Final = 3
_OTHER_FORM: Final = 0.7
_NEAR_MISS: Final = 0.6
_SHARE_OF_BEST: Final = 1 / 2  # what covers less of the query is noise
_MAX_MISSES: Final = 6

_BREAKS: Final = (string.punctuation + "\t\n\r").encode()
_AS_SPACES: Final = bytes.maketrans(_BREAKS, b" " * len(_BREAKS))
_HUMP: Final = re.compile(r"(?<=[a-z0-9])(?=[A-Z])")
_ENDING: Final = re.compile(r"(?<=...)(ies|ing|ed|es|e|s|y)$")
_FILLER: Final = re.compile(r"an?|and|for|from|i|in|is|it|me|my|of|on|or|that|the|to|with")


def wording(name: str, server: str, item: Json) -> tuple[str, str]:
    """The name of a listed item, and the rest of what is said about it."""
    arguments = as_object(as_object(item.get("inputSchema")).get("properties"))
    described = [server, item.get("name", ""), item.get("title", ""), item.get("description", "")]
    return name, " ".join([*described, *arguments])


class Index(Generic[T]):
    """A set of items that can be searched by the words of their names and descriptions."""

    def __init__(self, items: Iterable[tuple[T, tuple[str, str]]]) -> None:
        """Takes each item with its `wording`."""
        pairs = list(items)
        self._items = [item for item, _ in pairs]
        self._names = [_spaced(_HUMP.sub(" ", name[:_MAX_TEXT])) for _, (name, _) in pairs]
        self._texts = [
            words + _spaced(f"{name} {text}")
            for words, (_, (name, text)) in zip(self._names, pairs, strict=True)
        ]

    def search(self, query: str) -> list[T]:
        """The items that fit, best first. Equals keep their order."""
        spaced = _spaced(_HUMP.sub(" ", query[:_MAX_TEXT]))
        words = list(dict.fromkeys(spaced.split()))[:MAX_WORDS]
        scores: dict[int, float] = {}
        covered: dict[int, float] = {}
        for word in [one for one in words if not _FILLER.fullmatch(one)] or words:
            fits = self._fits(word)
            rarity = math.log(1 + len(self._items) / max(len(fits), 1))
            for number, fit in fits.items():
                scores[number] = scores.get(number, 0) + fit * rarity
                covered[number] = covered.get(number, 0) + rarity
        # Not by score: callers filter the results, and a name that fits on one server must not
        # put out of reach a description that fits on another.
        least = max(covered.values(), default=0) * _SHARE_OF_BEST
        kept = [number for number in scores if covered[number] >= least]
        for number in kept:
            name = self._names[number]
            is_named = name.split()[-len(words) :] == words
            scores[number] *= 1 + is_named / 4 + 1 / len(name)
        return [self._items[one] for one in sorted(kept, key=lambda one: (-scores[one], one))]

    def _fits(self, word: str) -> dict[int, float]:
        """How well each item fits, of those that have the word in some form."""
        whole, everything = f" {word} ", range(len(self._items))
        # Every form holds this. Some scripts have no spaces.
        core = word if not word.isascii() else f" {_ENDING.sub('', word)}" if word[2:] else whole
        near = self._holding(core, everything)
        found = [(core, _OTHER_FORM, near), (whole, 1, exact := self._holding(whole, near))]
        if not exact:  # even if it is the start of another word, as "fiel" is of "field"
            found += [
                (*miss, self._holding(miss[0], everything)) for miss in self._near_misses(word)
            ]
        fits: dict[int, float] = {}
        for form, closeness, numbers in found:
            for number in numbers:
                fit = closeness * (_NAME_WEIGHT if form in self._names[number] else 1)
                fits[number] = max(fits.get(number, 0), fit)
        return fits

    def _holding(self, form: str, numbers: Iterable[int]) -> list[int]:
        texts = self._texts
        return [number for number in numbers if form in texts[number]]

    def _near_misses(self, word: str) -> Iterator[tuple[str, float]]:
        from rapidfuzz import process
        from rapidfuzz.distance import OSA

        slips = 0 if len(word) < 3 else 1 if len(word) < 7 else 2
        misses = process.extract(
            word, self._vocabulary, scorer=OSA.distance, score_cutoff=slips, limit=_MAX_MISSES
        )
        for near, distance, _ in misses:
            if distance == misses[0][1]:
                yield f" {near} ", _NEAR_MISS / max(distance, 1)

    @functools.cached_property
    def _vocabulary(self) -> Sequence[str]:
        return sorted(set("".join(self._texts).split()))


def _spaced(text: str) -> str:
    """Its words in lower case, each with a space on either side."""
    data = text[:_MAX_TEXT].casefold().encode(errors="replace")
    return f" {data.translate(_AS_SPACES).decode()} "
