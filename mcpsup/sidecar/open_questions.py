"""Questions that wait until a modern client brings their answers in a request of its own."""

import contextlib
import itertools
from collections.abc import Callable, Iterator

import trio
from msgspec import Struct, field

from mcpsup.errors import ServerError
from mcpsup.protocol import messages
from mcpsup.protocol.codec import Json, as_object
from mcpsup.supervision.caller import Question


class _Asked(Struct):
    question: Question
    answered: trio.Event = field(default_factory=trio.Event)
    answer: Json = field(default_factory=dict)


class OpenQuestions:
    """Those of one call or task, by keys that are never used twice."""

    def __init__(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self._asked: dict[str, _Asked] = {}
        self._keys = itertools.count(1)

    def __len__(self) -> int:
        return len(self._asked)

    @contextlib.contextmanager
    def holding(self, question: Question) -> Iterator[_Asked]:
        """The question is open for the length of the block, or until it is answered."""
        key = f"q{next(self._keys)}"
        asked = self._asked[key] = _Asked(question)
        try:
            self._on_change()
            yield asked
        finally:
            if self._asked.pop(key, None):
                self._on_change()

    async def ask(self, question: Question) -> Json:
        with self.holding(question) as asked:
            await asked.answered.wait()
        if not asked.answer:
            raise ServerError(messages.INTERNAL_ERROR, "the client did not answer")
        return asked.answer

    def as_requests(self) -> Json:
        """As `inputRequests` has them."""
        return {key: _modern_request(asked.question) for key, asked in self._asked.items()}

    def answer(self, responses: object) -> None:
        """Take `inputResponses`. A key that is not open is ignored."""
        for key, answer in as_object(responses).items():
            if key in self._asked and as_object(answer):
                asked = self._asked.pop(key)
                asked.answer = as_object(answer)
                asked.answered.set()

    def drop(self) -> None:
        while self._asked:
            self._asked.popitem()[1].answered.set()


def _modern_request(question: Question) -> Json:
    params = {key: value for key, value in question.params.items() if key != "elicitationId"}
    return {"method": question.method, "params": params}
