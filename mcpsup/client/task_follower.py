"""Following a server's task to its end, so that the rest of mcpsup sees one long call."""

from collections import deque
from typing import Final, TypeVar

import trio

from mcpsup.client.background_work import BackgroundWork
from mcpsup.client.exchange import BadReply, Exchange, Sender, ignore
from mcpsup.client.questions import Answer
from mcpsup.client.server_task import MAX_PUSHED, ServerTask
from mcpsup.client.task_poller import TaskPoller, about_task
from mcpsup.protocol import tasks
from mcpsup.protocol.codec import Json

T = TypeVar("T")

_MAX_REMEMBERED: Final = 1024


class TaskFollowers:
    """The tasks that one connection follows, by the exchanges that they keep open."""

    def __init__(self, connection: Sender, answer: Answer, nursery: trio.Nursery) -> None:
        self._connection = connection
        self._answer = answer
        self._running = BackgroundWork(nursery)
        self._by_task: dict[str, Exchange] = {}  # those that are known to be their exchange's
        self._early: deque[Json] = deque(maxlen=MAX_PUSHED)  # from before their tasks' creation
        self._past: dict[int, bool] = {}  # whether each was given up, by the hash of its id
        self._cancelled: dict[int, Exchange] = {}  # requests that may yet become tasks
        self.by_request: dict[int, Exchange] = {}  # since its progress token lasts

    def on_created(self, exchange: Exchange, task: Json, extras: Json) -> None:
        state = tasks.state_of(task)
        if not isinstance(id := state.get("taskId"), str):
            exchange.fail(BadReply('its task has no "taskId"'))
            return
        exchange.task = ServerTask(id, state, extras, self._connection.modern)
        exchange.task.pushed.extend(one for one in self._early if one.get("taskId") == id)
        self._by_task[id] = exchange
        self.follow(exchange)
        exchange.report_task()

    def follow(self, exchange: Exchange) -> None:
        task = exchange.task
        assert task is not None
        exchange.rounds += 1
        self.by_request[exchange.id] = exchange
        poller = TaskPoller(self, self._connection, self._answer, exchange, task)

        async def run() -> None:
            task.is_followed = True
            try:
                await poller.run()
            finally:
                task.is_followed = False
                del self.by_request[exchange.id]
                if self.is_confirmed(exchange):
                    del self._by_task[task.id]
                    _remember(self._past, hash(task.id), not poller.has_ended)
            exchange.finish()

        self._running.begin(exchange, run)

    def is_confirmed(self, exchange: Exchange) -> bool:
        """A new process may give an old task's id to another call's task."""
        return exchange.task is not None and self._by_task.get(exchange.task.id) is exchange

    def confirm(self, exchange: Exchange, state: Json) -> bool:
        """Whether the task that a poll has found is the one from an earlier connection."""
        assert exchange.task is not None
        id, created = exchange.task.id, exchange.task.state.get("createdAt")
        is_same = created is not None and created == state.get("createdAt")
        if is_same and hash(id) not in self._past:
            exchange.is_unconfirmed = self._by_task.setdefault(id, exchange) is not exchange
        return self.is_confirmed(exchange)

    def about(self, params: Json) -> Exchange | None:
        """The exchange whose task a legacy server's message says it belongs to."""
        id = tasks.related_id(params) if self._by_task else None
        return self._by_task.get(id) if isinstance(id, str) else None

    def is_orphaned(self, params: Json) -> bool:
        """Whether it belongs to a task that was given up, and so is for no client."""
        id = tasks.related_id(params) if self._past else None
        return isinstance(id, str) and id not in self._by_task and self._past.get(hash(id), False)

    def on_status(self, params: Json) -> None:
        id = params.get("taskId")
        if isinstance(id, str) and (exchange := self._by_task.get(id)) and (task := exchange.task):
            before, pushed = task.state.get("status"), tasks.state_of(params)
            if not self._connection.modern:  # whose notification is the whole state
                task.state = task.state | pushed
                task.pushed.append(pushed)
                exchange.report_task()
            if pushed.get("status") not in (before, "working"):
                task.poll_soon()
        elif not self._connection.modern:
            self._early.append(tasks.state_of(params))

    def abandon(self, exchange: Exchange, *, tell_server: bool) -> None:
        self._running.cancel(exchange)
        if not tell_server or exchange.is_done or exchange.on_task is None:
            return
        if (task := exchange.task) is None:
            bare = Exchange(exchange.method, {}, ignore, capabilities=exchange.capabilities)
            bare.identity, bare.asks_for_task = exchange.identity, exchange.asks_for_task
            _remember(self._cancelled, exchange.id, bare)
        elif self.is_confirmed(exchange) and not (task.has_ended or task.is_cancel_accepted):
            self._connection.start(about_task(exchange, task.id, "tasks/cancel", {}))

    def on_late_answer(self, request_id: int, result: object) -> None:
        """Cancelling a request does not cancel the task that it had already become."""
        exchange = self._cancelled.pop(request_id, None)
        if exchange is None or not isinstance(result, dict):
            return
        created = tasks.created(result, was_asked_for=exchange.asks_for_task)
        id = created and tasks.state_of(created[0]).get("taskId")
        if isinstance(id, str) and id not in self._by_task:
            _remember(self._past, hash(id), True)
            self._connection.start(about_task(exchange, id, "tasks/cancel", {}))


def _remember(recent: dict[int, T], key: int, value: T) -> None:
    recent[key] = value
    if len(recent) > _MAX_REMEMBERED:
        del recent[next(iter(recent))]
