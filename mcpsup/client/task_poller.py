"""Polling one task of a server's, until it has an outcome."""

from functools import partial
from typing import Final, Protocol

import trio

from mcpsup.client.background_work import BackgroundWork
from mcpsup.client.exchange import BadReply, Exchange, Sender, ignore
from mcpsup.client.questions import MAX_QUESTIONS, Answer
from mcpsup.client.server_task import ServerTask
from mcpsup.errors import ServerError
from mcpsup.protocol import capabilities, messages, repair, revisions, tasks
from mcpsup.protocol.codec import Json, as_object
from mcpsup.transports.base import Unanswered

_POLL_PAUSE: Final = 1  # if the server suggests none
_LEAST_PAUSE: Final = 0.02
_MAX_POLLS_PER_SECOND: Final = 200  # of all the tasks of one connection
_UNKNOWN: Final = (messages.INVALID_PARAMS, messages.METHOD_NOT_FOUND)
_LOST: Final = "the server no longer knows its task, which has expired or was lost in a restart"


class Followed(Protocol):
    """All the tasks that one connection follows."""

    by_request: dict[int, Exchange]

    def is_confirmed(self, exchange: Exchange) -> bool: ...

    def confirm(self, exchange: Exchange, state: Json) -> bool: ...


class TaskPoller:
    """Polls one task, gets its questions answered, and puts its outcome in the exchange."""

    def __init__(
        self,
        followers: Followed,
        connection: Sender,
        answer: Answer,
        exchange: Exchange,
        task: ServerTask,
    ) -> None:
        self._followers = followers
        self._connection = connection
        self._answer = answer
        self._exchange = exchange
        self._task = task
        self._asked: set[str] = set()  # keys, which a server never uses twice
        self._refusals: dict[str, ServerError] = {}  # of our answers, by key
        self._is_fetching = False
        self._was_missed = False
        self.has_ended = False

    async def run(self) -> None:
        """Of a task from an earlier connection nothing is believed until a poll has found it."""
        task, is_confirmed = self._task, partial(self._followers.is_confirmed, self._exchange)
        async with trio.open_nursery() as self._nursery:
            self._questions = BackgroundWork(self._nursery)
            pause = self._pause() if is_confirmed() and task.state.get("status") == "working" else 0
            while True:
                with trio.move_on_after(pause):
                    await task.poll_wanted.wait()
                task.poll_wanted = trio.Event()
                if task.cancel_wanted and is_confirmed():
                    await self._cancel()
                # Polls would renew the timeout for ever, should the result not come.
                if not (self._is_fetching and task.state.get("status") in ("completed", "failed")):
                    await self._poll()
                pause = self._pause()

    def _pause(self) -> float:
        suggested = tasks.seconds(self._task.state, "pollInterval")
        least = max(_LEAST_PAUSE, len(self._followers.by_request) / _MAX_POLLS_PER_SECOND)
        pause = _POLL_PAUSE if suggested is None else suggested
        return min(max(pause, least), self._exchange.longest_pause)

    def _new_request(self, method: str, params: Json) -> Exchange:
        return about_task(self._exchange, self._task.id, method, params)

    async def _request(self, method: str, params: Json) -> Json:
        return await self._connection.run(self._new_request(method, params))

    async def _cancel(self) -> None:
        task = self._task
        try:
            result = await self._request("tasks/cancel", {})
        except ServerError as error:
            task.cancel_refusal = error
        except Unanswered:
            return  # it is sent again with the next poll
        else:
            task.state |= {} if self._connection.modern else tasks.state_of(result)
        task.cancel_wanted, task.cancel_answered = False, True
        self._exchange.report_task()

    async def _poll(self) -> None:
        """If it fails, only the call's timeout ends the attempts."""
        task, exchange = self._task, self._exchange
        try:
            exchange.poll = self._new_request("tasks/get", {})
            found = await self._connection.run(exchange.poll)
        except (ServerError, Unanswered) as error:
            is_unknown = isinstance(error, ServerError) and error.code in _UNKNOWN
            if isinstance(error, BadReply):
                self._end(error)
            elif is_unknown and task.state.get("status") == "cancelled":
                self._end(self._cancelled())
            elif is_unknown and self._is_fetching and not self._was_missed:
                self._was_missed = True  # a server may forget a task on giving its result
            elif is_unknown:
                self._end(_lost())
            return
        state = tasks.state_of(found)
        if not isinstance(state.get("status"), str):
            self._end(BadReply('its task has no "status"'))
        elif self._followers.is_confirmed(exchange):
            self._on_state(state, found)
        elif self._followers.confirm(exchange, state):
            self._on_state(state, found)
            if task.cancel_wanted:
                task.poll_soon()
        else:
            self._end(_lost())

    def _on_state(self, state: Json, found: Json) -> None:
        self._task.state, self._task.polls = state, self._task.polls + 1
        if state["status"] == "cancelled":
            self._end(self._cancelled())
        elif self._connection.modern:
            self._on_modern_state(state["status"], found)
        elif state["status"] != "working" and not self._is_fetching:
            # Not sooner, since this request would block a server that takes one at a time.
            self._is_fetching = True
            self._nursery.start_soon(self._fetch)
        self._exchange.report_task()

    def _on_modern_state(self, status: object, found: Json) -> None:
        if status == "completed":
            self._complete(found.get("result"))
        elif status == "failed":
            message = self._task.state.get("statusMessage") or "the task failed"
            self._end(messages.as_error(found.get("error", message))[0])
        else:
            asked = as_object(found.get("inputRequests"))
            for key in self._asked - asked.keys():
                self._questions.cancel(key)
            self._asked &= asked.keys()
            refusals, self._refusals = self._refusals, {}
            if refused := [error for key, error in refusals.items() if key in asked]:
                self._give_up(refused[0])
            for key, question in asked.items():
                if key not in self._asked and len(self._questions) < MAX_QUESTIONS:
                    self._asked.add(key)
                    self._task.questions += 1
                    self._questions.begin(key, partial(self._ask, key, as_object(question)))

    async def _ask(self, key: str, question: Json) -> None:
        method, params = str(question.get("method")), as_object(question.get("params"))
        try:
            try:
                answer = await self._answer(method, params, self._exchange)
            finally:
                self._task.questions -= 1
        except ServerError as error:
            await trio.lowlevel.checkpoint_if_cancelled()
            self._give_up(error)
        else:
            await self._update(key, answer)

    async def _update(self, key: str, answer: Json) -> None:
        while True:
            try:
                await self._request("tasks/update", {"inputResponses": {key: answer}})
            except Unanswered:  # a server ignores an answer that it has had
                await trio.sleep(_POLL_PAUSE)
                continue
            except ServerError as error:  # a poll shows whether the task still needs it
                self._refusals[key] = error
            self._task.poll_soon()
            return

    def _give_up(self, error: ServerError) -> None:
        """The modern form has no way to refuse a question."""
        self._connection.start(self._new_request("tasks/cancel", {}))
        self._exchange.is_given_up = True
        self._end(error)

    async def _fetch(self) -> None:
        """A legacy server asks its questions during this request, and answers it at the end."""
        request = self._new_request("tasks/result", {})
        if self._task.has_ended:
            self._exchange.poll = request
        try:
            self._complete(await self._connection.run(request))
        except (ServerError, BadReply) as error:
            self._end(error)
        except Unanswered:
            self._is_fetching = False

    def _complete(self, result: object) -> None:
        exchange = self._exchange
        try:
            mended = repair.result(exchange.method, result, self._connection.note_mended)
            if "resultType" in mended:
                raise ValueError("its task's result is not complete")
        except ValueError as error:
            self._end(BadReply(str(error)))
        else:
            self._end(tasks.related(mended, None))

    def _cancelled(self) -> ServerError:
        detail = self._task.state.get("statusMessage")
        message = "the task was cancelled" + (f": {detail}" if isinstance(detail, str) else "")
        return ServerError(messages.INTERNAL_ERROR, message)

    def _end(self, outcome: Json | ServerError | Unanswered) -> None:
        if not self._nursery.cancel_scope.cancel_called:
            self._nursery.cancel_scope.cancel()
            self.has_ended = True
            if isinstance(outcome, dict):
                self._exchange.result = outcome
            else:
                self._exchange.error = outcome


def _lost() -> Unanswered:
    return Unanswered("outcome_unknown", _LOST)


def about_task(exchange: Exchange, task_id: str, method: str, params: Json) -> Exchange:
    return Exchange(
        method,
        {"taskId": task_id, **params},
        ignore,
        capabilities=capabilities.with_extensions(
            exchange.capabilities or {}, {revisions.TASKS: {}}
        ),
        identity=exchange.identity,
        caller=exchange.caller,
    )
