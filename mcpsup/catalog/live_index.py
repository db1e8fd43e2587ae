"""A search index that follows a changing set of items, without holding up the event loop."""

from collections.abc import Callable, Iterable
from typing import Final, Generic, TypeVar

import trio

from mcpsup.catalog.search import Index, Wording

T = TypeVar("T")

_SLICE: Final = 8  # items that are read between two turns of the other tasks
_SLICED_PASSES: Final = 3  # then the rest is read at once, or constant changes would never end it


class LiveIndex(Generic[T]):
    """It is read in slices, and not on a thread, which would contend with the loop for the GIL.

    `items` returns them as they are at that moment, and `version` a number that differs after any
    change of them.
    """

    def __init__(
        self, version: Callable[[], int], items: Callable[[], Iterable[tuple[T, Wording]]]
    ) -> None:
        self._version, self._items = version, items
        self._index = Index[T]()
        self._indexed: int | None = None  # the version, unless an update is unfinished
        self._updating = trio.Lock()

    async def search(self, query: str) -> list[T]:
        """Among the items as they are when it returns."""
        if self._indexed != self._version():
            async with self._updating:
                await self._update()
        return self._index.search(query)

    async def _update(self) -> None:
        passes = work = 0
        while self._indexed != (version := self._version()):
            self._indexed, passes = None, passes + 1
            for step in self._index.replacing(self._items()):
                if (work := work + step) >= _SLICE and passes <= _SLICED_PASSES:
                    work = 0
                    await trio.lowlevel.checkpoint()
            self._indexed = version
