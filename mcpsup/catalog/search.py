"""Ranked search over names and descriptions, by BM25F. docs/search.md has the measurements.

An item scores for each term of the query: more for a rare one, more in its name than in its
description, and more for the word itself than for another form, a part or a near miss. The index
lists the items that have each word. It is built for the first search, and after a change of the
catalog only the changed items are read.
"""

import bisect
import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Final, Generic, NamedTuple, TypeVar

from mcpsup.catalog import words
from mcpsup.catalog.vocabulary import OTHER_FORM, Term, Vocabulary
from mcpsup.protocol.codec import Json, as_object

T = TypeVar("T")

Wording = tuple[str, str, Json]

MAX_TEXT: Final = 2000  # characters read of a query, a name, a description, and the arguments
MAX_MENTIONS: Final = 30_000  # that one search scores, of the rarest terms first
_NAME_WEIGHT: Final = 3
_VALUE_WEIGHT: Final = 0.5  # of a word that is rare only because it is meant for an argument
_ARGUMENT_WEIGHT: Final = 0.5
_K1: Final = 1.2  # how soon more mentions of a term stop counting
_B: Final = 0.3  # how much less a mention counts in a long text. The usual 0.75 measured worse.
_SHARE_OF_BEST: Final = 1 / 4  # what covers less of the query is noise
_WEIGHED_PER_READ: Final = 200  # items that a field weighs in the time that it takes to read one


def wording(name: str, server: str, item: Json) -> Wording:
    """What a search reads of an item that is listed under this name."""
    return name, server, item


class _Document(NamedTuple):
    """An item that has been read. Its number stays the same when others come and go."""

    number: int
    name: str
    item: Json
    letters: str  # of its name


class _Field:
    """The inverted index of one part of the items, such as their names."""

    def __init__(self, weight: float) -> None:
        self._weight = weight
        self._sizes: dict[int, int] = {}
        self._words: dict[int, str] = {}
        self.mentions: defaultdict[str, list[int]] = defaultdict(list)  # a number for each
        self.weights: dict[int, float] = {}  # what one mention counts in each document

    def add(self, number: int, said: list[str]) -> None:
        """`number` is higher than any before it, so that the mentions stay sorted."""
        self._sizes[number], self._words[number] = len(said), " ".join(said)
        mentions = self.mentions
        for word in said:
            mentions[word].append(number)

    def remove(self, number: int) -> None:
        del self._sizes[number]
        for word in self._words.pop(number).split():
            numbers = self.mentions[word]
            del numbers[bisect.bisect_left(numbers, number)]
            if not numbers:
                del self.mentions[word]

    def reweigh(self) -> None:
        sizes = self._sizes
        slope = _B * len(sizes) / max(sum(sizes.values()), 1)
        by_size = {size: self._weight / (1 - _B + slope * size) for size in set(sizes.values())}
        self.weights = {number: by_size[size] for number, size in sizes.items()}


class Index(Generic[T]):
    """A set of items that can be searched by the words of their names and descriptions."""

    def __init__(self, items: Iterable[tuple[T, Wording]] = ()) -> None:
        self._numbers = itertools.count()
        self._documents: dict[tuple[str, str, int], _Document] = {}
        self._items: dict[int, T] = {}
        # Names; each two neighbouring words of a name, written as one; descriptions; arguments.
        self._fields = [_Field(one) for one in (_NAME_WEIGHT, _NAME_WEIGHT, 1, _ARGUMENT_WEIGHT)]
        self.replace(items)

    def replace(self, items: Iterable[tuple[T, Wording]]) -> None:
        """Hold just these, each given with its `wording`. A changed item must be a new object."""
        for _ in self.replacing(items):
            pass

    def replacing(self, items: Iterable[tuple[T, Wording]]) -> Iterator[int]:
        """`replace` in steps, each of which yields roughly its work, as a number of items read.

        It may be given up at any step, and the next one keeps what was read. Search only after one
        has ended.
        """
        documents, wanted = self._documents, dict[tuple[str, str, int], T]()
        earlier = {key[0]: key for key in documents}
        for one, (name, server, item) in items:
            wanted.setdefault(key := (name, server, id(item)), one)
            if key in documents:
                continue
            # A server that lists again gives new objects, most of them equal to the old ones.
            old = earlier.pop(name, None)
            if old and old[1] == server and old not in wanted and documents[old].item == item:
                documents[key] = documents.pop(old)._replace(item=item)
            else:
                documents[key] = self._read(name, server, item)
                yield 1
        for key in [key for key in reversed(documents) if key not in wanted]:
            number = documents.pop(key).number
            for field in self._fields:
                field.remove(number)
            yield 1
        self._documents = {key: documents[key] for key in wanted}
        self._items = {documents[key].number: one for key, one in wanted.items()}
        for field in self._fields:
            yield len(wanted) // _WEIGHED_PER_READ
            field.reweigh()
        yield len(wanted) // _WEIGHED_PER_READ
        names, joined, texts, arguments = (field.mentions for field in self._fields)
        self._vocabulary = Vocabulary({*names, *texts, *arguments}, set(joined))

    def search(self, query: str) -> list[T]:
        """The items that fit, best first. Equals keep their order."""
        query = query[:MAX_TEXT]
        scores: defaultdict[int, float] = defaultdict(float)
        covered: defaultdict[int, float] = defaultdict(float)
        values = words.in_values(query)
        for word, term in self._affordable(self._vocabulary.terms(query)):
            weight = _VALUE_WEIGHT if word in values else 1
            for fit, holders, counts in self._by_fit(term):
                rarity = math.log(1 + (len(self._items) - holders + 0.5) / (holders + 0.5))
                for number, count in counts.items():
                    scores[number] += weight * fit * rarity * count / (count + _K1)
                    covered[number] += rarity
        # Not by score: callers filter the results, and a name that fits on one server must not
        # put out of reach a description that fits on another.
        least = max(covered.values(), default=1) * _SHARE_OF_BEST
        kept = [number for number in self._items if covered.get(number, 0) >= least]
        kept.sort(key=scores.__getitem__, reverse=True)
        named = dict(self._named(query))
        first = sorted(named, key=lambda number: (named[number], -scores[number]))
        return [self._items[number] for number in dict.fromkeys(first + kept)]

    def _read(self, name: str, server: str, item: Json) -> _Document:
        own = item.get("name", "")
        both = name if name.endswith(own) else f"{name} {own}"
        parts = words.split(words.without_humps(both[:MAX_TEXT]))
        number, (names, joined, texts, arguments) = next(self._numbers), self._fields
        names.add(number, parts)
        joined.add(number, list(map("".join, itertools.pairwise(parts))))
        text = f"{server} {item.get('title', '')} {item.get('description', '')}"
        texts.add(number, words.split(text[:MAX_TEXT]))
        arguments.add(number, words.split(_arguments(item)))
        return _Document(number, name, item, "".join(parts))

    def _affordable(self, terms: dict[str, Term]) -> Iterator[tuple[str, Term]]:
        """The rarest terms, which say most, as far as `MAX_MENTIONS` reaches."""

        def cost(term: Term) -> int:
            lists = (field.mentions for field in self._fields)
            return sum(len(one[word]) for one in lists for word in one.keys() & term.keys())

        spent = 0
        prices = {word: cost(term) for word, term in terms.items()}
        for word, price in sorted(prices.items(), key=lambda one: one[1]):
            if spent and spent + price > MAX_MENTIONS:
                return
            spent += price
            yield word, terms[word]

    def _by_fit(self, term: Term) -> Iterator[tuple[float, int, dict[int, float]]]:
        """For each fit, closest first: how many items fit so well or better, and new ones' counts.

        A rare word thus stays rare, even if it is a part of common ones.
        """
        groups: defaultdict[float, list[str]] = defaultdict(list)
        for word in sorted(term):
            groups[1 if term[word] >= OTHER_FORM else term[word]].append(word)
        seen: set[int] = set()
        for fit in sorted(groups, reverse=True):
            counts: dict[int, float] = {}
            for word, field in itertools.product(groups[fit], self._fields):
                share, weights = term[word] / fit, field.weights
                for number in field.mentions.get(word, ()):
                    if number not in seen:
                        counts[number] = counts.get(number, 0) + share * weights[number]
            seen.update(counts)
            yield fit, len(seen), counts

    def _named(self, query: str) -> Iterator[tuple[int, int]]:
        """The items that the query names, and how: 0 as listed, 1 as on the server, 2 loosely."""
        query, wanted = query.strip(), _letters(query)
        for number, name, item, letters in self._documents.values() if query else ():
            if letters.endswith(wanted) or letters.startswith(wanted):
                names = name, item.get("name")
                if query in names:
                    yield number, names.index(query)
                elif wanted and wanted in (_letters(one) for one in names if one):
                    yield number, 2


def _arguments(item: Json) -> str:
    """The names of a tool's arguments, and then their descriptions."""
    arguments = as_object(as_object(item.get("inputSchema")).get("properties"))
    names = words.without_humps(" ".join(arguments)[:MAX_TEXT])
    notes = [one.get("description") for one in arguments.values() if isinstance(one, dict)]
    return " ".join([names, *[one for one in notes if isinstance(one, str)]])[:MAX_TEXT]


def _letters(name: str) -> str:
    return "".join(words.split(name[:MAX_TEXT]))
