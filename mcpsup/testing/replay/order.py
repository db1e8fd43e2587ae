"""Which of its answers a call gets, if it was recorded several times.

They come in their order, and then the last one again. Three things change that:

- A *read* follows the *writes* that have been replayed, so that it shows the state which they left.
- A mask stands for no more values than there were calls, and each value keeps its own answer.
- No answer is counted to or repeated across a gap, in which the trace may have lost others.
"""

import bisect
import math
from collections.abc import Sequence
from typing import Final

from mcpsup.protocol.codec import as_object
from mcpsup.protocol.revisions import TOOLS
from mcpsup.testing.replay.calls import Call
from mcpsup.testing.replay.recording import Recording

_READS: Final = ("resources/read", "prompts/get", "completion/complete")


class NoAnswer(Exception):
    """Its text says why, and follows "… is recorded, but"."""


class Order:
    """Keeps the place among the answers to each request. Calls are compared by their lines."""

    def __init__(self, recording: Recording) -> None:
        lists = [recording.lists, *(dict(call.lists) for call in recording.calls if call.lists)]
        tools = (as_object(tool) for one in lists for tool in one.get(TOOLS, ()))
        self._read_only = {
            str(tool.get("name"))
            for tool in tools
            if as_object(tool.get("annotations")).get("readOnlyHint") is True
        }
        seen = (call for call in recording.calls if call.answer and not call.is_spare)
        self._writes = [call.line for call in seen if not self._is_read(call)]
        self._unplayed = list(self._writes)
        self._gaps = recording.gaps
        self._taken: dict[bytes, int] = {}  # by recorded request
        self._given: dict[bytes, dict[bytes, int]] = {}  # the last answer, by what fitted its masks

    def take(self, calls: Sequence[Call], recorded: bytes, given: bytes) -> int:
        """The number of the call that answers `given`, which fits `recorded`. Raises NoAnswer."""
        taken = self._taken.get(recorded, 0)
        previous = taken - 1
        if given != recorded:
            values = self._given.setdefault(recorded, {})
            if given not in values and len(values) == len(calls):
                raise NoAnswer("its masked value has already stood for another one")
            previous = values.get(given, -1)
        number = self._choose(calls, taken, previous)
        end = calls[number].line if taken < len(calls) else math.inf
        if _count(self._gaps, calls[0].line, end):
            raise NoAnswer("its next answer may be among the lines that were lost")
        self._taken[recorded] = max(taken, number + 1)
        if given != recorded:
            self._given[recorded][given] = number
        return number

    def note_played(self, call: Call) -> None:
        place = bisect.bisect_left(self._unplayed, call.line)
        if self._unplayed[place : place + 1] == [call.line]:
            del self._unplayed[place]

    def _choose(self, calls: Sequence[Call], taken: int, previous: int) -> int:
        if taken == len(calls):
            return previous if previous >= 0 else taken - 1
        if not self._is_read(calls[taken]):
            return taken
        if previous >= 0:
            between = calls[previous].line, calls[taken].line
            if 0 < _count(self._writes, *between) == _count(self._unplayed, *between):
                return previous
        return self._past_played_writes(calls, taken)

    def _past_played_writes(self, calls: Sequence[Call], first: int) -> int:
        """The first answer from the latest state that the writes so far have reached."""

        def unplayed(call: Call) -> int:
            return bisect.bisect(self._unplayed, call.line)

        def writes(call: Call) -> int:
            return bisect.bisect(self._writes, call.line)

        last = bisect.bisect(calls, unplayed(calls[first]), first, key=unplayed) - 1
        return bisect.bisect_left(calls, writes(calls[last]), first, key=writes)

    def _is_read(self, call: Call) -> bool:
        if call.method == "tools/call":
            return call.name in self._read_only
        return call.method in _READS


def _count(lines: list[int], after: int, up_to: float) -> int:
    return bisect.bisect(lines, up_to) - bisect.bisect(lines, after)
