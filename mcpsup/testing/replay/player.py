"""Choosing the recorded call that answers a request, and saying why if there is none."""

import functools
from collections.abc import Iterator
from typing import Final

from msgspec import Struct

from mcpsup.auth.masking import MASK
from mcpsup.protocol.codec import Json
from mcpsup.protocol.messages import Response
from mcpsup.testing.replay import matching, nearest
from mcpsup.testing.replay.calls import Call, Turn
from mcpsup.testing.replay.order import NoAnswer, Order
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
        self._index = matching.Index[Call]()
        self._turns: dict[tuple[Call, bytes], int] = {}  # that follow an answer
        self._order = Order(recording)
        # A call that its caller saw no end of is used only if there is no better one like it.
        for call in sorted(recording.calls, key=_rank):
            for text, turn in _lookups(call):
                entry = self._index.entries.get(text)
                if entry is None or _rank(entry.values[0]) == _rank(call):
                    self._index.add(text, call)
                    if turn:
                        self._turns[call, text] = turn

    def begin(self, request: Json) -> Position:
        """The first turn for a request in canonical form. Raises NotRecorded."""
        if (entry := self._index.find(request)) is None:
            raise NotRecorded(self._explain(request))
        return self._take(entry, request)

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
        return self._take(entry, following.request)

    def end(self, call: Call) -> Response:
        """The outcome of a call whose turns have been played. Raises NotRecorded."""
        if (outcome := call.outcome) is None:
            raise self._unusable(call, call.why_no_outcome)
        self._order.note_played(call)
        return outcome

    def _take(self, entry: matching.Entry[Call], request: Json) -> Position:
        try:
            call = entry.values[self._order.take(entry.values, entry.key, matching.key(request))]
        except NoAnswer as why:
            raise self._unusable(entry.values[0], str(why)) from None
        return Position(call, self._turns.get((call, entry.key), 0), entry.request)

    def _unusable(self, call: Call, why: str) -> NotRecorded:
        return NotRecorded(
            self._with_flaws(
                f"{nearest.describe(call.request)} is recorded at {self._where(call)},"
                f" but {why}. Record it again."
            )
        )

    @functools.cached_property
    def _nearest(self) -> nearest.Nearest:
        requests = (entry.request for entry in self._index.entries.values())
        return nearest.Nearest(one for one in requests if "answers" not in one)

    def _explain(self, request: Json) -> str:
        text = f"{nearest.describe(request)} was not recorded"
        if (found := self._nearest.find(request)) is None:
            return self._with_flaws(f"{text}: {self._recording.path} has no calls to this server.")
        call = self._index.entries[matching.key(found)].values[0]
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


def _rank(call: Call) -> int:
    return call.is_spare + (call.is_spare and call.answer is None)


def _lookups(call: Call) -> Iterator[tuple[bytes, int]]:
    """The turns that are looked up, with their keys: the first, and those after an answer."""
    yield call.key, 0
    position = Position(call, 0, call.request if len(call.turns) > 1 else {})
    while not position.is_last:
        earlier, position = position, position.next({})
        if position.request is not earlier.request:
            yield matching.key(position.request), position.number


def _decision(answer: Json) -> Json | str:
    """Clients differ in whether they send the content of a refusal as null, as {} or not at all."""
    if not answer:  # the trace has masked all of it, as for a setup call
        return MASK
    kept = matching.canonical({name: answer.get(name) for name in _DECIDING})
    return {name: value for name, value in kept.items() if value not in (None, {})}
