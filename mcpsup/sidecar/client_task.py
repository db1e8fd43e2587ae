"""A call that its client holds as a task, under an id of mcpsup's own."""

import datetime
import secrets
from collections.abc import Callable
from typing import Final

import trio

from mcpsup.client.server_task import ServerTask
from mcpsup.errors import CallFailed
from mcpsup.protocol import codec, messages, tasks, translate
from mcpsup.protocol.codec import Json
from mcpsup.protocol.revisions import MODERN
from mcpsup.sidecar.failures import as_error
from mcpsup.sidecar.open_questions import OpenQuestions
from mcpsup.supervision.reply import Outcome, Reply, Withdrawn
from mcpsup.supervision.request import CallRequest

# How long a `tasks/get` waits for the server's own answer, before it gives the last one.
_FRESHNESS_WAIT: Final = 1
_CANCEL_WAIT: Final = 10


class ClientTask:
    """What a client sees of a task, in either form, and what it can do to it.

    The call goes on in the core as any other does. This keeps its outcome, so a task that has
    ended outlasts its server.
    """

    def __init__(
        self,
        request: CallRequest,
        reply: Reply,
        server_task: ServerTask,
        send: Callable[[Json], None],
        patience: float,
    ) -> None:
        """`send` takes what belongs to no request of the client's."""
        client = request.client
        self.method = request.method
        self.patience = patience  # how long a drain waits for it
        self.id = secrets.token_urlsafe(24)
        self.owner = None if client.anonymous else client  # without one, its id is its key
        self.created = self.last_asked_for = trio.current_time()
        self.outcome: Outcome | None = None
        self.was_fetched = False
        self.questions = OpenQuestions(self.note_change)
        self.result_streams: list[Callable[[Json], None]] = []  # of its open `tasks/result`s
        self.listeners: dict[Callable[[ClientTask], None], None] = {}  # of the modern era
        self._reply: Reply | None = reply  # until it ends, since that holds the arguments
        self._server_task = server_task
        self._send = send
        self._is_modern = request.era == "modern"
        self._created_at = _timestamp()
        self._ended_at = ""
        self._told: object = None  # what its listeners last heard
        self._changes = trio.lowlevel.ParkingLot()

    @property
    def ttl(self) -> float | None:
        return tasks.seconds(self._server_task.state, "ttl")

    @property
    def is_at_work(self) -> bool:
        return self.outcome is None and not self.questions

    @property
    def size(self) -> int:
        """The bytes that it keeps."""
        outcome: object = self.outcome
        if isinstance(outcome, Exception):
            outcome = messages.refusal(None, as_error(outcome))
        return len(codec.encode([outcome, self._server_task.state, self._server_task.extras]))

    def creation(self, *, modern: bool) -> Json:
        """The answer to the call."""
        state, extras = self.state(modern=modern), self._server_task.extras
        if modern:
            return {"resultType": "task", **state, **tasks.related(extras, None)}
        is_related = tasks.related_id(extras) is not None
        return {"task": state, **tasks.related(extras, self.id if is_related else None)}

    def state(self, *, modern: bool) -> Json:
        state = tasks.mend(self._server_task.state, self._created_at) | {"taskId": self.id}
        if (status := self._status(modern=modern)) != state.get("status") and self._ended_at:
            state.pop("statusMessage", None)
            state["lastUpdatedAt"] = self._ended_at
            if status == "failed" and isinstance(self.outcome, Exception):
                state["statusMessage"] = as_error(self.outcome).message
        return tasks.fit(state | {"status": status}, modern=modern)

    def details(self) -> Json:
        """In the modern form, a task's state holds its questions or its outcome too."""
        state = self.state(modern=True)
        if state["status"] == "input_required":
            state["inputRequests"] = self.questions.as_requests()
        elif isinstance(self.outcome, dict):
            translate.fit_body(self.method, result := dict(self.outcome), MODERN)
            state["result"] = {"resultType": "complete", **result}
        elif state["status"] == "failed" and self.outcome is not None:
            state["error"] = translate.error(None, as_error(self.outcome), MODERN)["error"]
        return state

    def send(self, message: Json) -> None:
        """To a legacy client, with its `tasks/result` if it has one open."""
        (self.result_streams[-1] if self.result_streams else self._send)(message)

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self._changes.park()

    async def refresh(self) -> None:
        """Have the server asked now, and wait for that and for what follows from its answer."""
        server_task, polls = self._server_task, self._server_task.polls

        def is_fresh() -> bool:
            has_questions = len(self.questions) >= server_task.questions
            return server_task.polls > polls and has_questions and not server_task.has_ended

        server_task.poll_soon()
        with trio.move_on_after(_FRESHNESS_WAIT * server_task.is_followed):
            await self.until(lambda: self.outcome is not None or is_fresh())

    async def cancel(self, *, is_binding: bool) -> None:
        """If it `is_binding`, as in the legacy form, the task ends or the refusal is raised."""
        server_task = self._server_task
        server_task.cancel_soon()
        with trio.move_on_after(_CANCEL_WAIT * server_task.is_followed):
            await self.until(lambda: self.outcome is not None or server_task.cancel_answered)
        if server_task.cancel_refusal is not None and is_binding:
            raise server_task.cancel_refusal
        if is_binding and self._reply is not None:
            self._reply.cancel("the client cancelled its task")

    def end(self, outcome: Outcome) -> None:
        self.outcome, self._ended_at, self._reply = outcome, _timestamp(), None
        self.questions.drop()
        self.note_change()
        if isinstance(outcome, CallFailed) and not self._is_modern:
            self._push(self.state(modern=False))

    def note_change(self) -> None:
        self._changes.unpark_all()
        if not self._is_modern:
            self._pass_on_pushed()
        elif self.listeners and (news := self.details()) != self._told:
            self._told = news
            for listener in list(self.listeners):
                listener(self)

    def _pass_on_pushed(self) -> None:
        """News of its end waits for the outcome."""
        pushed = self._server_task.pushed
        while pushed and (self.outcome is not None or pushed[0].get("status") not in tasks.FINAL):
            news, state = pushed.popleft(), self.state(modern=False)
            if (status := news.get("status")) not in tasks.FINAL:
                status = "input_required" if status == "input_required" else "working"
                ours = {"taskId": self.id, "status": status}
                self._push(tasks.mend(news, state["createdAt"]) | ours)
            elif not isinstance(self.outcome, CallFailed):  # of which it is told anyway
                self._push(state)

    def _push(self, state: Json) -> None:
        self.send(messages.notification("notifications/tasks/status", state))

    def _status(self, *, modern: bool) -> str:
        stated, outcome = self._server_task.state.get("status"), self.outcome
        if isinstance(outcome, dict):
            if modern:
                return "completed"
            is_failed = (
                outcome.get("isError") if self._server_task.is_modern else stated == "failed"
            )
            return "failed" if is_failed else "completed"
        if outcome is not None:
            is_cancelled = isinstance(outcome, Withdrawn) or stated == "cancelled"
            return "cancelled" if is_cancelled else "failed"
        if self.questions:
            return "input_required"
        # A legacy client then asks for the result, and so gets the question. A final status
        # must never change, so it waits for the outcome, which a crash could still lose.
        is_passed = not (modern or self._server_task.is_modern) and stated == "input_required"
        return "input_required" if is_passed else "working"


def finished_task(asked: Json) -> ServerTask:
    """In place of a server's, for a call that has ended without one."""
    return ServerTask("", {"ttl": asked.get("ttl")}, {}, is_modern=True)


def _timestamp() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="milliseconds")[:-6] + "Z"
