"""The answers to a batch, which are held until the last is in."""

from typing import Final

from mcpsup.errors import ServerError
from mcpsup.protocol import codec, messages, translate
from mcpsup.protocol.codec import Json

MAX_BYTES: Final = 64 * 2**20


class Batch:
    def __init__(self, size: int) -> None:
        self.answers: list[Json] = []
        self.open = size
        self._bytes = 0

    def add(self, answer: Json | None) -> None:
        self.open -= 1
        if answer is None:
            return
        if self._bytes > MAX_BYTES:
            reason = "the batch's answers are too large. This request may have run."
            answer = messages.refusal(answer["id"], ServerError(translate.CALL_FAILED, reason))
        elif self.open:
            self._bytes += len(codec.encode(answer))
        self.answers.append(answer)
