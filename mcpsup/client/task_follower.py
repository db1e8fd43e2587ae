"""Following a server's task to its end, so that the rest of mcpsup sees one long call."""

from collections import deque
from functools import partial
from typing import Final

import trio

from mcpsup.client.exchange import BadReply, Exchange, Sender, ignore
from mcpsup.client.follow_ups import FollowUps
from mcpsup.client.questions import MAX_QUESTIONS, Answer
from mcpsup.client.server_task import MAX_PUSHED, ServerTask
from mcpsup.errors import ServerError
from mcpsup.protocol import capabilities, messages, repair, revisions, tasks
from mcpsup.protocol.codec import Json, as_object
from mcpsup.transports.base import Unanswered

_POLL_PAUSE: Final = 1  # if the server suggests none
_LEAST_PAUSE: Final = 0.02
_UNKNOWN: Final = (messages.INVALID_PARAMS, messages.METHOD_NOT_FOUND)
_LOST: Final = "the server no longer knows its task, which has expired or was lost in a restart"


class TaskFollowers:
    """The tasks that one connection follows, by the exchanges that they keep open."""

    def __init__(self, connection: Sender, answer: Answer, nursery: trio.Nursery) -> None:
        self._connection = connection
        self._answer = answer
        self._running = FollowUps(nursery)
        self._by_task: dict[object, Exchange] = {}
        self._early: deque[Json] = deque(maxlen=MAX_PUSHED)  # from before their tasks' creation
        self.by_request: dict[int, Exchange] = {}  # since its progress token lasts

    def on_created(self, exchange: Exchange, task: Json, extras: Json) -> None:
        state = tasks.state_of(task)
        if not isinstance(id := state.get("taskId"), str):
            exchange.fail(BadReply('its task has no "taskId"'))
            return
        exchange.task = ServerTask(id, state, extras, self._connection.modern)
        exchange.task.pushed.extend(one for one in self._early if one.get("taskId") == id)
        self.follow(exchange, is_new=True)
        exchange.report_task()

    def follow(self, exchange: Exchange, *, is_new: bool) -> None:
        """Of a task from an earlier connection nothing is believed until this one has polled."""
        task = exchange.task
        assert task is not None
        exchange.rounds += 1
        self._by_task[task.id] = self.by_request[exchange.id] = exchange
        follower = _Follower(self._connection, self._answer, exchange, task)

        async def run() -> None:
            task.is_followed = True
            try:
                await follower.run(is_new=is_new)
            finally:
                task.is_followed = False
                del self.by_request[exchange.id]
                if self._by_task.get(task.id) is exchange:
                    del self._by_task[task.id]
            exchange.finish()

        self._running.begin(exchange, run)

    def about(self, params: Json) -> Exchange | None:
        """The exchange whose task a legacy server's message says it belongs to."""
        id = tasks.related_id(params) if self._by_task else None
        return self._by_task.get(id) if isinstance(id, str) else None

    def on_status(self, params: Json) -> None:
        id = params.get("taskId")
        if isinstance(id, str) and (exchange := self._by_task.get(id)) and (task := exchange.task):
            if not self._connection.modern:  # whose notification is the whole state
                task.state = task.state | tasks.state_of(params)
                task.pushed.append(tasks.state_of(params))
                exchange.report_task()
            if self._connection.modern or task.state.get("status") != "working":
                task.poll_soon()
        elif not self._connection.modern:
            self._early.append(tasks.state_of(params))

    def abandon(self, exchange: Exchange, *, tell_server: bool) -> None:
        self._running.cancel(exchange)
        task = exchange.task
        if (
            tell_server
            and task
            and not (exchange.is_done or task.state.get("status") in tasks.FINAL)
        ):
            self._connection.start(_about_task(exchange, "tasks/cancel", {}))


class _Follower:
    """Polls one task, gets its questions answered, and puts its outcome in the exchange."""

    def __init__(
        self, connection: Sender, answer: Answer, exchange: Exchange, task: ServerTask
    ) -> None:
        self._connection = connection
        self._answer = answer
        self._exchange = exchange
        self._task = task
        self._asked: set[str] = set()  # keys, which a server never uses twice
        self._is_fetching = False

    async def run(self, *, is_new: bool) -> None:
        task = self._task
        async with trio.open_nursery() as self._nursery:
            self._questions = FollowUps(self._nursery)
            pause = self._pause() if is_new and task.state.get("status") == "working" else 0
            while True:
                with trio.move_on_after(pause):
                    await task.poll_wanted.wait()
                task.poll_wanted = trio.Event()
                if task.cancel_wanted:
                    await self._cancel()
                is_new |= await self._poll(is_confirmed=is_new)
                pause = self._pause()

    def _pause(self) -> float:
        suggested = tasks.seconds(self._task.state, "pollInterval")
        pause = _POLL_PAUSE if suggested is None else max(suggested, _LEAST_PAUSE)
        return min(pause, self._exchange.longest_pause)

    async def _request(self, method: str, params: Json) -> Json:
        return await self._connection.run(_about_task(self._exchange, method, params))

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

    async def _poll(self, *, is_confirmed: bool) -> bool:
        """False if it has failed. Only the call's timeout ends the attempts."""
        task = self._task
        try:
            found = await self._request("tasks/get", {})
        except (ServerError, Unanswered) as error:
            if isinstance(error, BadReply):
                self._end(error)
            elif isinstance(error, ServerError) and error.code in _UNKNOWN:
                is_cancelled = task.state.get("status") == "cancelled"
                self._end(self._cancelled() if is_cancelled else _lost())
            return False
        state = tasks.state_of(found)
        # A new process may have given the same id to another call's task.
        if not is_confirmed and state.get("createdAt") != task.state.get("createdAt"):
            self._end(_lost())
            return False
        task.state, task.polls = state, task.polls + 1
        if state.get("status") == "cancelled":
            self._end(self._cancelled())
        elif self._connection.modern:
            self._on_modern_state(state.get("status"), found)
        elif state.get("status") != "working" and not self._is_fetching:
            # Not sooner, since this request would block a server that takes one at a time.
            self._is_fetching = True
            self._nursery.start_soon(self._fetch)
        self._exchange.report_task()
        return True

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
            await self._update({key: answer})
        except ServerError as error:  # this form has no way to refuse a question
            await trio.lowlevel.checkpoint_if_cancelled()
            self._connection.start(_about_task(self._exchange, "tasks/cancel", {}))
            self._end(error)

    async def _update(self, answers: Json) -> None:
        while True:
            try:
                await self._request("tasks/update", {"inputResponses": answers})
            except Unanswered:  # a server ignores an answer that it has had
                await trio.sleep(_POLL_PAUSE)
            else:
                self._task.poll_soon()
                return

    async def _fetch(self) -> None:
        """A legacy server asks its questions during this request, and answers it at the end."""
        try:
            self._complete(await self._request("tasks/result", {}))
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
            if isinstance(outcome, dict):
                self._exchange.result = outcome
            else:
                self._exchange.error = outcome


def _lost() -> Unanswered:
    return Unanswered("outcome_unknown", _LOST)


def _about_task(exchange: Exchange, method: str, params: Json) -> Exchange:
    assert exchange.task is not None
    return Exchange(
        method,
        {"taskId": exchange.task.id, **params},
        ignore,
        capabilities=capabilities.with_extensions(
            exchange.capabilities or {}, {revisions.TASKS: {}}
        ),
        identity=exchange.identity,
        caller=exchange.caller,
    )
