"""One server's calls, latency and memory over the last hour, in a fixed number of bytes."""

from array import array
from collections.abc import Callable, Sequence
from typing import Final

from mcpsup.protocol.codec import Json

STEP: Final = 10  # seconds
STEPS: Final = 360

# The totals of `vitals` whose growth in each step is kept.
_COUNTERS: Final = ("calls", "failed_calls", "error_calls", "seconds")
_COLUMNS: Final = (*_COUNTERS, "memory")
BYTES: Final = len(_COLUMNS) * STEPS * array("f").itemsize


class Series:
    """Turns samples of running totals into steps. What came before the first is not counted."""

    def __init__(self) -> None:
        self._columns = {name: array("f", [0]) * STEPS for name in _COLUMNS}
        self._step = 0  # the number of the last one
        self._totals: dict[str, float] = {}

    def add(self, now: float, sample: Json) -> None:
        self._advance(now)
        for name in _COUNTERS:
            growth = sample[name] - self._totals.get(name, sample[name])
            # A server that was removed and added again counts from zero.
            self._columns[name][-1] += growth if growth >= 0 else sample[name]
            self._totals[name] = sample[name]
        self._columns["memory"][-1] = sample["memory"]

    def points(self, now: float, span: int, most: int) -> Json:
        """The last `span` seconds as at most `most` points. None stands for no measure."""
        self._advance(now)
        steps = max(1, min(STEPS, span // STEP))
        width = -(-steps // most)

        def merged(name: str, merge: Callable[[Sequence[float]], float]) -> Sequence[float]:
            values = self._columns[name][-(steps // width * width) :]
            if width == 1:
                return values
            return [merge(values[start : start + width]) for start in range(0, len(values), width)]

        sums = {name: merged(name, sum) for name in _COUNTERS}
        return {
            "step": width * STEP,
            **{name: list(map(int, sums[name])) for name in _COUNTERS if name != "seconds"},
            "latency": [
                round(seconds / calls, 5) if calls else None
                for seconds, calls in zip(sums["seconds"], sums["calls"], strict=True)
            ],
            "memory": [int(size) or None for size in merged("memory", max)],
        }

    def _advance(self, now: float) -> None:
        step = int(now // STEP)
        if passed := max(0, min(STEPS, step - self._step)):
            for column in self._columns.values():
                del column[:passed]
                column.extend([0] * passed)
        self._step = step
