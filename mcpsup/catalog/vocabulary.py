"""Which of a catalog's words each word of a query may stand for."""

import functools
import itertools
import re
from collections.abc import Iterator
from typing import Final

from mcpsup.catalog import words

# A term is one thing that a query asks for: the catalog's words for it, and how closely each fits.
Term = dict[str, float]

MAX_TERMS: Final = 32
MAX_TYPOS: Final = 8  # words of a query that are looked up as typos

SAME_WORD: Final = 1.0
OTHER_FORM: Final = 0.8
_TYPO: Final = 0.6
_SYNONYM: Final = 0.55
_LONGER: Final = 0.5  # "repository" for "repo"
_SHORTER: Final = 0.4  # "repo" for "repository"
_PART: Final = 0.3

_MIN_PART: Final = 3
_MAX_WORD: Final = 64
_MAX_MISSES: Final = 6
_SUFFIXES: Final = "s e es ed ing y ies ied er ers or ors ion ions ation ations"
_ENDINGS: Final = ("", *_SUFFIXES.split())

# Words that tools use for the same action or thing. A model cannot know which one a server chose.
_SYNONYMS: Final = """
    get fetch retrieve obtain read
    list show display view
    search find query lookup
    create make generate build add
    write save store
    update edit modify change set
    delete remove erase
    run execute start launch
    stop cancel terminate kill
    calculate compute
    convert transform
    check verify validate
    send post publish
    folder directory dir
    image picture photo
    url link address
    website site webpage page
    info information details
    current now today latest
    latest recent newest
    popular trending top hot
    price cost quote
    article paper
    movie film
    song music track
    chart graph plot diagram
    message text
    event appointment meeting
    location place city
    open navigate visit go
    book reserve
    buy purchase order
    recommend suggest
    analyze analysis examine
    move rename
"""


class Vocabulary:
    """The words of a catalog."""

    def __init__(self, known: set[str], joined: set[str]) -> None:
        """`joined` has neighbouring words of names written as one, as `github` for `git_hub`."""
        self._known = known
        self._joined = joined
        self._lines = "\n".join(["", *known, ""])

    def terms(self, query: str) -> dict[str, Term]:
        """One for each word of the query that something in the catalog fits."""
        asked = words.split(query)
        wanted = [word for word in asked if word not in words.STOP_WORDS] or asked
        terms = {word: self._forms(word) for word in list(dict.fromkeys(wanted))[:MAX_TERMS]}
        unknown = [word for word in terms if not _is_found(terms[word]) and _may_be_typo(word)]
        for word in unknown[:MAX_TYPOS]:
            terms[word] |= self._near_misses(word)
        # Capitals are the last resort, so that "GitHub" finds just what "github" does.
        by_humps = {run.lower(): run for run in re.findall("[A-Za-z0-9]+", query)}
        for word in [word for word in terms if self._may_be_compound(word, terms[word])]:
            parts = self._parts(word) or words.split(words.without_humps(by_humps.get(word, "")))
            for part in parts:
                if part not in terms and part not in words.STOP_WORDS and len(terms) < MAX_TERMS:
                    terms[part] = self._forms(part)
        for pair in itertools.pairwise(asked):
            if self._has(whole := "".join(pair)):  # "git hub"
                for word in terms.keys() & pair:
                    terms[word][whole] = SAME_WORD
                if whole in self._known and set(pair) <= terms.keys() and len(terms) < MAX_TERMS:
                    terms.setdefault(whole, {whole: SAME_WORD})
        return {word: term for word, term in terms.items() if term}

    def _has(self, word: str) -> bool:
        return word in self._known or word in self._joined

    def _forms(self, word: str) -> Term:
        if words.is_unspaced(word):
            if len(word) == 1:
                return dict.fromkeys(self._holding(word), SAME_WORD)
            if word in self._known:
                return {word: SAME_WORD}
            return {one: _PART for part in words.ideographs(word) for one in self._holding(part)}
        term: Term = {}
        if _MIN_PART <= len(word) <= _MAX_WORD:
            term = {one: _LONGER if one.startswith(word) else _PART for one in self._holding(word)}
            starts = (word[:end] for end in range(_MIN_PART + 1, len(word)))
            term |= dict.fromkeys(self._known.intersection(starts) - words.STOP_WORDS, _SHORTER)
        forms = _inflections(word) - words.STOP_WORDS
        for alike in map(str.split, _SYNONYMS.splitlines()):
            if not forms.isdisjoint(alike):
                term |= dict.fromkeys(self._known.intersection(alike), _SYNONYM)
        term |= dict.fromkeys(filter(self._has, forms), OTHER_FORM)
        return term | {word: SAME_WORD} if self._has(word) else term

    def _holding(self, part: str) -> Iterator[str]:
        lines, end = self._lines, 0
        while (found := lines.find(part, end)) >= 0:
            end = lines.find("\n", found)
            yield lines[lines.rfind("\n", 0, found) + 1 : end]

    def _near_misses(self, word: str) -> Term:
        from rapidfuzz import process
        from rapidfuzz.distance import OSA

        slips = 1 if len(word) < 7 else 2
        found = process.extract(
            word, self._spellings, scorer=OSA.distance, score_cutoff=slips, limit=None
        )
        misses = sorted((distance, near) for near, distance, _ in found)[:_MAX_MISSES]
        return {near: _TYPO / distance for distance, near in misses if distance == misses[0][0]}

    @functools.cached_property
    def _spellings(self) -> list[str]:
        return [*self._known, *self._joined]

    def _may_be_compound(self, word: str, term: Term) -> bool:
        if word in self._known or not _may_be_typo(word):
            return False
        return all(form in self._joined for form, fit in term.items() if fit >= _TYPO)

    def _parts(self, word: str) -> list[str]:
        """The fewest known words that spell it, as in `getuserbyid`. Empty if only scraps do."""
        best: dict[int, list[str]] = {0: []}
        for end in range(2, len(word) + 1):
            ways = [
                [*before, word[start:end]]
                for start, before in best.items()
                if end - start > 1 and word[start:end] in self._known
            ]
            if ways:
                best[end] = min(ways, key=len)
        parts = best.get(len(word), [])
        return parts if len(word) >= _MIN_PART * len(parts) - 1 else []


def _inflections(word: str) -> set[str]:
    """What English endings can make of it. Most are no words, and so are in no catalog."""
    stems = {word.removesuffix(ending) for ending in _ENDINGS}
    stems |= {stem[:-1] for stem in stems if stem != word and stem[-1:] == stem[-2:-1]}
    forms = {f"{word}s", word.removesuffix("s")} if len(word) > 1 else set()
    for stem in stems:
        if len(stem) >= _MIN_PART:
            forms |= {stem + ending for ending in _ENDINGS}
            forms |= {stem + stem[-1] + ending for ending in ("ed", "ing", "er")}
    return forms


def _is_found(term: Term) -> bool:
    """Being the start of another word is not enough: "fiel" may be meant as "file"."""
    return max(term.values(), default=0) >= OTHER_FORM


def _may_be_typo(word: str) -> bool:
    return _MIN_PART <= len(word) <= _MAX_WORD and not word.isdigit()
