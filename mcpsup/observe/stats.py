"""Counting one server's calls and restarts, for its status and the metrics."""

import bisect
from collections import Counter, deque
from typing import Final

from mcpsup.errors import FAILURE_KINDS

BUCKETS: Final = (0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120)  # seconds


class CallStats:
    def __init__(self) -> None:
        self.outcomes: Counter[str] = Counter()
        self.buckets = [0] * (len(BUCKETS) + 1)
        self.seconds = 0.0
        self.restarts = 0
        self._recent: deque[float] = deque(maxlen=100)

    def count(self, outcome: str, duration: float) -> None:
        self.outcomes[outcome] += 1
        self.buckets[bisect.bisect_left(BUCKETS, duration)] += 1
        self.seconds += duration
        self._recent.append(duration)

    @property
    def failures(self) -> int:
        return sum(self.outcomes[kind] for kind in FAILURE_KINDS)

    @property
    def latency(self) -> float | None:
        return sorted(self._recent)[len(self._recent) // 2] if self._recent else None
