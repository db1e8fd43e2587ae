"""A keyed call on its way to an answer, with the callers that come and go meanwhile."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Final

import attrs
import trio
from msgspec import Struct

from mcpsup.client.server_task import ServerTask
from mcpsup.config.model import ServerConfig
from mcpsup.errors import CallFailed, Closed, ServerError
from mcpsup.protocol.codec import Json
from mcpsup.protocol.messages import INTERNAL_ERROR, INVALID_PARAMS
from mcpsup.protocol.revisions import QUESTIONS
from mcpsup.routing.idempotency import outcomes
from mcpsup.supervision import call_failures
from mcpsup.supervision.call import Timeout
from mcpsup.supervision.caller import Question
from mcpsup.supervision.deadlines import Deadlines
from mcpsup.supervision.reply import Outcome, Reply, Restored
from mcpsup.supervision.request import CallRequest
from mcpsup.text import seconds

MAX_CALLERS: Final = 64
QUESTION_WAIT: Final = 30  # how long a question waits for a caller to come back


class _Caller(Struct, eq=False):
    request: CallRequest
    reply: Reply
    timeout: Timeout | None  # None for the first, which the queue times as it does any call
    timer: int = 0


class RunningCall(Reply):
    """The reply that the actor holds. It passes all that it hears on to its callers' replies.

    A caller that gives up only leaves. Once the call has been sent, it goes on without any.
    """

    def __init__(
        self,
        request: CallRequest,
        config: ServerConfig,
        deadlines: Deadlines,
        on_end: Callable[["RunningCall"], None],
    ) -> None:
        """`on_end` is called before any caller hears of the outcome."""
        super().__init__(self._finish)
        self.request = request
        self._config = config
        self._deadlines = deadlines
        self._on_end = on_end
        self._callers: list[_Caller] = []  # oldest first
        self._task: ServerTask | None = None
        self._questions: list[trio.CancelScope] = []  # each is cancelled to choose a caller again
        self._unattended_timer = 0

    @property
    def callers(self) -> Sequence[Reply]:
        return [caller.reply for caller in self._callers]

    @property
    def notice(self) -> Restored | None:
        """What its callers are told of the new process, if the server has restarted."""
        return self.restored if self.restarted else None

    @property
    def first_caller(self) -> _Caller | None:
        """The one whose request was sent, while it waits."""
        return next((one for one in self._callers[:1] if one.request is self.request), None)

    def join(self, request: CallRequest, reply: Reply) -> None:
        config = self._config
        if len(self._callers) >= MAX_CALLERS:
            message = f"{MAX_CALLERS} requests with this idempotency key wait for its call already."
            reply.shares_attempt = True
            reply.set(CallFailed("timeout", config.name, f"{message} Retry later."))
            return
        if reply.spans is not None:
            reply.spans.on_join(self)
        self._callers.append(caller := _Caller(request, reply, None))
        reply.claim(lambda reason: self._on_leaving(caller, reason))
        self._deadlines.discard(self._unattended_timer)
        if request is not self.request:
            reply.shares_attempt = self.attempts > 0
            caller.timeout = Timeout.of(request, config.timeout, config.max_timeout)
            caller.timer = self._deadlines.add(caller.timeout.deadline, self._on_due, caller)
            self._ask_again()
            if self._task is not None:
                reply.report_task(self._task)

    # What the actor reports.

    def note_attempt(self) -> None:
        super().note_attempt()
        for caller in self._callers:
            if caller.request is self.request:
                caller.reply.note_attempt()
            else:
                caller.reply.shares_attempt = True

    def report_progress(self, progress: Json) -> None:
        self._renew()
        for reply in self.callers:
            reply.report_progress(progress)

    def report_task(self, task: ServerTask) -> None:
        self._task = task
        self._renew()
        for reply in self.callers:
            reply.report_task(task)

    def report_overdue(self) -> bool:
        if (first := self.first_caller) is not None:
            self._time_out(first)
        return not self.is_done

    def _finish(self) -> None:
        assert self.outcome is not None
        self._deadlines.discard(self._unattended_timer)
        self._on_end(self)
        callers, self._callers = self._callers, []
        for caller in callers:
            self._deadlines.discard(caller.timer)
            answer(caller.request, caller.reply, outcomes.own_copy(self.outcome), self.notice)

    # Callers that give up.

    def _renew(self) -> None:
        for caller in self._callers:
            if caller.timeout is not None:
                caller.timeout.renew()  # the timer looks again when the old deadline comes

    def _on_due(self, caller: _Caller) -> None:
        assert caller.timeout is not None
        if self._task is not None and caller.request.task is not None:
            return  # it holds a task, and waits no more
        if self._questions:
            caller.timeout.renew()
        if caller.timeout.deadline > trio.current_time():
            caller.timer = self._deadlines.add(caller.timeout.deadline, self._on_due, caller)
        else:
            self._time_out(caller)

    def _time_out(self, caller: _Caller) -> None:
        server, waited = self._config.name, seconds(trio.current_time() - caller.request.created)
        if not self.attempts and len(self._callers) == 1:
            why = f"the server was not ready for it within {waited}. Try again later."
            caller.reply.set(call_failures.did_not_run(server, why))
        else:
            message = (
                f"no answer within {waited}. The call goes on: repeat it with the same "
                "idempotency key to get its outcome."
            )
            caller.reply.set(CallFailed("timeout", server, message))
        self._on_leaving(caller, "timed out")

    def _on_leaving(self, caller: _Caller, reason: str) -> None:
        if caller not in self._callers:  # the call is ending
            return
        self._callers.remove(caller)
        self._deadlines.discard(caller.timer)
        self._ask_again()
        if not self.attempts and isinstance(caller.reply.outcome, Closed):
            self.cancel(reason, Closed)  # that caller has been told that nothing was run
        elif not self.attempts and not self._callers:
            self.cancel(reason)
        elif not self._callers:  # for a task, the queue has no limit
            due = trio.current_time() + self._config.max_timeout
            self._unattended_timer = self._deadlines.add(due, self._give_up, "timed out")

    def _give_up(self, reason: str) -> None:
        waited, on_cancel = trio.current_time() - self.request.created, self._on_cancel
        self.set(call_failures.timed_out(self._config.name, waited, "maxTimeout"))
        if on_cancel is not None:
            on_cancel(reason)

    # Questions.

    @property
    def asker(self) -> Callable[[Question], Awaitable[Json]]:
        return self._ask

    async def _ask(self, question: Question) -> Json:
        """Ask the newest caller, since a retry means that the one before may be lost."""
        while True:
            able = (one for one in self._callers[::-1] if self._can_answer(one.request, question))
            caller = next(able, None)
            self._questions.append(scope := trio.CancelScope())
            try:
                with scope:
                    if caller is not None:
                        theirs = attrs.evolve(question, call=caller.request.id)
                        return await caller.request.client.ask(theirs, [caller.reply])
                    await trio.sleep(0 if self.is_done else QUESTION_WAIT)
                    raise ServerError(INTERNAL_ERROR, "the caller has left, and has not come back")
            except ServerError:
                if not scope.cancel_called:  # or else it comes of that caller's leaving
                    raise
            finally:
                self._questions.remove(scope)
                self._renew()

    def _ask_again(self) -> None:
        for scope in self._questions:
            scope.cancel()

    def _can_answer(self, request: CallRequest, question: Question) -> bool:
        """The actor has checked only the client that made the call."""
        if (needed := QUESTIONS.get(question.method)) is None:
            return request.client is self.request.client
        theirs, checked = (
            one.client.capabilities if one.capabilities is None else one.capabilities
            for one in (request, self.request)
        )
        return theirs.get(needed) == checked.get(needed)


def answer(request: CallRequest, reply: Reply, outcome: Outcome, notice: Restored | None) -> None:
    """Give one caller the outcome of its key's call, if it can take that."""
    if outcomes.is_unfinished(outcome) and request.capabilities is None:
        outcome = ServerError(
            INVALID_PARAMS,
            "the call with this idempotency key waits for input from a 2026-07-28 client. "
            "Repeat it from such a client, or use a new key.",
        )
    if notice is not None:
        reply.note_restored(notice)
    reply.set(outcome, restarted=notice is not None)
