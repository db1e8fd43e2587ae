"""Choosing the recorded call that answers a request, and saying why if there is none."""

import functools
from collections.abc import Iterator
from typing import Final

from msgspec import Struct

from mcpsup.auth.masking import MASK
from mcpsup.protocol.codec import Json
from mcpsup.testing.replay import matching, nearest
from mcpsup.testing.replay.calls import Call, Turn
from mcpsup.testing.replay.recording import Recording

# What counts of a user's answer. A model's text and the roots differ from run to run.
_DECIDING: Final = ("action", "content")


class NotRecorded(Exception):
    """The recording has no outcome for a request. Its text is for the test's author."""


class Position(Struct, frozen=True):
    """A turn of a recorded call, and the request with all the user's answers that lead to it."""

    call: Call
    number: int
    request: Json

    @property
    def turn(self) -> Turn:
        return self.call.turns[self.number]

    @property
    def is_last(self) -> bool:
        return self.number + 1 == len(self.call.turns)

    @property
    def questions(self) -> dict[str, Json]:
        """Those that were answered, since only then does the recording say what follows."""
        return {key: one for key, one in self.turn.questions.items() if key in self.turn.answers}

    def next(self, answers: dict[str, Json]) -> "Position":
        """The next turn of this call. The recorded answers stand in for those that are missing."""
        given = self.turn.answers | answers
        decisions = [
            _decision(given[key])
            for key, question in self.questions.items()
            if question.get("method") == "elicitation/create"
        ]
        request = self.request
        if decisions:
            request = {**request, "answers": [*request.get("answers", ()), *decisions]}
        return Position(self.call, self.number + 1, request)


class Player:
    """Keeps the place in one recording, across all the processes of its server."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._index = matching.Index[Position]()
        # A call that its caller saw no end of is used only if there is no better one like it.
        best: dict[bytes, tuple[bool, bool]] = {}
        for rank, positions in sorted(self._ranked(), key=lambda pair: pair[0]):
            for position in positions:
                if best.setdefault(matching.key(position.request), rank) == rank:
                    self._index.add(position.request, position)

    def begin(self, request: Json) -> Position:
        """The first turn for a request in canonical form. Raises NotRecorded."""
        if (entry := self._index.find(request)) is None:
            raise NotRecorded(self._explain(request))
        return Position(entry.take().call, 0, entry.request)

    def advance(self, position: Position, answers: dict[str, Json]) -> Position:
        """The turn that follows these answers, which may be another call's. Raises NotRecorded."""
        following = position.next(answers)
        if following.request is position.request:
            return following
        if (entry := self._index.find(following.request)) is None:
            recorded = position.next({}).request
            raise NotRecorded(
                f"{nearest.describe(recorded)} was not recorded with this answer to its question."
                f" The nearest call is at {self._where(position.call)}."
                f" In this one, {nearest.differences(recorded, following.request)}."
            )
        return entry.take()

    def without_outcome(self, call: Call) -> NotRecorded:
        return NotRecorded(
            self._with_flaws(
                f"{nearest.describe(call.request)} is recorded at {self._where(call)},"
                f" but {call.why_no_outcome}. Record it again."
            )
        )

    def _ranked(self) -> Iterator[tuple[tuple[bool, bool], list[Position]]]:
        """For each call, the turns that are looked up: its first, and those after an answer."""
        for call in self._recording.calls:
            positions = [position := Position(call, 0, call.request)]
            while not position.is_last:
                if (position := position.next({})).request is not positions[-1].request:
                    positions.append(position)
            yield (call.is_spare, call.is_spare and call.outcome is None), positions

    @functools.cached_property
    def _nearest(self) -> nearest.Nearest:
        requests = (entry.request for entry in self._index.entries.values())
        return nearest.Nearest(one for one in requests if "answers" not in one)

    def _explain(self, request: Json) -> str:
        text = f"{nearest.describe(request)} was not recorded"
        if (found := self._nearest.find(request)) is None:
            return self._with_flaws(f"{text}: {self._recording.path} has no calls to this server.")
        call = self._index.entries[matching.key(found)].values[0].call
        is_same = nearest.describe(found) == nearest.describe(request)
        text += " with these arguments" * is_same
        text += f". The nearest call is {nearest.describe(found)}"
        text += f"{nearest.describe_arguments(found)}, at {self._where(call)}."
        if found["method"] == request["method"]:
            text += f" In this one, {nearest.differences(found, request)}."
        return self._with_flaws(text)

    def _where(self, call: Call) -> str:
        return f"{self._recording.path}:{call.line}"

    def _with_flaws(self, text: str) -> str:
        return " ".join([text, *self._recording.flaws])


def _decision(answer: Json) -> Json | str:
    """Clients differ in whether they send the content of a refusal as null, as {} or not at all."""
    if not answer:  # the trace has masked all of it, as for a setup call
        return MASK
    kept = matching.canonical({name: answer.get(name) for name in _DECIDING})
    return {name: value for name, value in kept.items() if value not in (None, {})}
