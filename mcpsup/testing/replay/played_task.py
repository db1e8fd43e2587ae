"""A recorded call that is being played as a task, in the form of either era."""

import secrets
from collections.abc import Callable
from typing import Any, Final

import trio

from mcpsup.errors import ServerError
from mcpsup.protocol import codec, messages, tasks
from mcpsup.protocol.codec import Json, as_object
from mcpsup.protocol.messages import Response

_POLL_INTERVAL: Final = 50  # milliseconds


class PlayedTask:
    """Holds a task's state and outcome, and answers the requests about it."""

    def __init__(self, ttl: object, announce: Callable[[str, Json], None], *, modern: bool) -> None:
        """`announce` sends a notification, so that mcpsup need not wait for its next poll."""
        self.id = secrets.token_urlsafe(12)
        self.scope = trio.CancelScope()  # around the playing
        self.was_fetched = False
        self._ttl, self._announce, self._modern = ttl, announce, modern
        self._status = "working"
        self._outcome = Response(None, error=ServerError(messages.INTERNAL_ERROR, "cancelled"))
        self._ended = trio.Event()
        self._asked: Json = {}
        self._answers: dict[str, Json] = {}
        self._answered = trio.Event()

    def creation(self) -> Json:
        """The answer to the call."""
        return {"resultType": "task", **self._state()} if self._modern else {"task": self._state()}

    async def ask(self, questions: Json) -> dict[str, Json]:
        """In the modern form, the questions are part of the state. No key may be used twice."""
        keys = {f"{secrets.token_hex(4)}-{key}": key for key in questions}
        self._asked = {own: questions[key] for own, key in keys.items()}
        self._answered = trio.Event()
        self._become("input_required")
        await self._answered.wait()
        self._status = "working"
        return {key: self._answers.pop(own) for own, key in keys.items()}

    def end(self, outcome: Response | None) -> None:
        """Without an outcome, it has been cancelled."""
        self._outcome, self._asked = outcome or self._outcome, {}
        is_error = codec.as_scalar(as_object(self._outcome.result).get("isError")) is True
        has_failed = self._outcome.error is not None or (is_error and not self._modern)
        self._ended.set()
        self._become("cancelled" if outcome is None else "failed" if has_failed else "completed")

    async def answer(self, method: str, params: Json) -> Any:
        if method == "tasks/update":
            for key, answer in as_object(params.get("inputResponses")).items():
                if self._asked.pop(key, None):
                    self._answers[key] = as_object(answer)
            if not self._asked:
                self._answered.set()
            return {}
        if method == "tasks/cancel":
            self.scope.cancel()
        if method != "tasks/get":
            await self._ended.wait()
        if method == "tasks/result":
            self.was_fetched = True
            return unwrap(self._outcome)
        if method == "tasks/get" and self._modern:
            self.was_fetched = self._ended.is_set()
            return self._state() | self._details()
        return self._state()

    def _state(self) -> Json:
        state = {"taskId": self.id, "status": self._status, "ttl": self._ttl}
        return tasks.fit(state | {"pollInterval": _POLL_INTERVAL}, modern=self._modern)

    def _details(self) -> Json:
        if self._status == "completed":
            return {"result": self._outcome.result}
        if self._status == "failed" and self._outcome.error is not None:
            return {"error": messages.refusal(None, self._outcome.error)["error"]}
        return {"inputRequests": self._asked} if self._asked else {}

    def _become(self, status: str) -> None:
        self._status = status
        self._announce("notifications/tasks" + "/status" * (not self._modern), self._state())


def unwrap(outcome: Response) -> Any:
    """The result. An error is raised anew, since a recorded one would gather tracebacks."""
    if (error := outcome.error) is not None:
        raise ServerError(error.code, error.message, error.data)
    return outcome.result
