"""A dictionary of sorted lists, which can also be searched by prefix."""

import bisect
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

T = TypeVar("T")


class SortedIndex(Generic[T]):
    """Maps each string key to its values, sorted by `order`.

    The values of one key must differ in their order, which must not change while they are here.
    The sequences that are returned are live: they shrink as values are removed.
    """

    def __init__(self, order: Callable[[T], int | str]) -> None:
        self._order = order
        self._values: dict[str, list[T]] = {}
        self._key_lengths = Counter[int]()

    def add(self, key: str, value: T) -> None:
        if key not in self._values:
            self._values[key] = []
            self._key_lengths[len(key)] += 1
        bisect.insort(self._values[key], value, key=self._order)

    def remove(self, key: str, value: T) -> None:
        values = self._values[key]
        del values[bisect.bisect_left(values, self._order(value), key=self._order)]
        if not values:
            del self._values[key]
            self._key_lengths[len(key)] -= 1
            if not self._key_lengths[len(key)]:
                del self._key_lengths[len(key)]

    def get(self, key: str) -> Sequence[T]:
        return self._values.get(key, ())

    def prefixes_of(self, text: str) -> list[Sequence[T]]:
        """The values of each key that `text` starts with."""
        keys = (text[:length] for length in self._key_lengths if length <= len(text))
        return [self._values[key] for key in keys if key in self._values]
