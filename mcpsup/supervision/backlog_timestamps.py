"""When a server last got through something that a call was queued behind."""

import bisect
import math
from collections.abc import Callable, Iterable
from typing import Final

_LEAST_TO_COMPACT: Final = 256


class BacklogTimestamps:
    """The answers that a server has given to calls, by their place in its queue.

    A server that takes one call at a time cannot begin a call before it has answered those sent
    earlier, so each of those answers renews its timeout. An answer to a later call does not: that
    server runs calls side by side, and this one is slow by itself.
    """

    def __init__(self) -> None:
        # Both places and times rise, since an answer outdates those to later requests.
        self._answers: list[tuple[float, float]] = []
        self._room = _LEAST_TO_COMPACT
        self._reported = -math.inf

    def note_answer(
        self, place: float, now: float, open_places: Callable[[], Iterable[float]]
    ) -> None:
        """`open_places()` gives the places of the requests that have no answer yet."""
        while self._answers and self._answers[-1][0] > place:
            self._answers.pop()
        self._answers.append((place, now))
        if len(self._answers) > self._room:
            needed = {self._count_before(one) - 1 for one in [*open_places(), math.inf]}
            self._answers = [self._answers[index] for index in sorted(needed - {-1})]
            self._room = _LEAST_TO_COMPACT + 2 * len(self._answers)

    def note_new_process(self) -> None:
        """Places may begin again, and all that the last process did came before them."""
        self._answers = [(-math.inf, self.ahead_of(math.inf, is_read=False))]

    def note_report(self, now: float) -> None:
        """A call has sent a progress notification."""
        self._reported = now

    def ahead_of(self, place: float, *, is_read: bool) -> float:
        """The time of the latest progress that this request had to wait for."""
        count = self._count_before(place)
        answered = self._answers[count - 1][1] if count else -math.inf
        return answered if is_read else max(answered, self._reported)

    def _count_before(self, place: float) -> int:
        return bisect.bisect_left(self._answers, place, key=lambda answer: answer[0])
