"""The deadlines of one queue's calls: what renews them, and when a call is overdue."""

import math

import trio

from mcpsup.config.model import ServerConfig
from mcpsup.protocol.codec import as_number
from mcpsup.supervision.backlog_timestamps import BacklogTimestamps
from mcpsup.supervision.call import Call
from mcpsup.supervision.deadlines import Deadlines
from mcpsup.supervision.input_request import InputRequest
from mcpsup.supervision.messages import Overdue, Post, Progressed
from mcpsup.supervision.sent_calls import SentCalls


class CallTimers:
    """Posts `Overdue` for each call at its deadline. `sent` is the queue's, if it has a worker."""

    def __init__(self, config: ServerConfig, deadlines: Deadlines, post: Post) -> None:
        self.config = config
        self.progress = BacklogTimestamps()  # its own, unless it is one of a server's sessions
        self._deadlines = deadlines
        self._post = post
        self._tasks_due = math.inf

    def set(self, call: Call, due: float | None = None) -> None:
        if call.timer:
            self._deadlines.discard(call.timer)
        if not call.reply.is_done:
            due = call.timeout.deadline if due is None else due
            call.timer = self._deadlines.add(due, self._post, Overdue(call))

    def is_in_time(self, call: Call, sent: SentCalls | None) -> bool:
        """Whether its deadline is still ahead, once the server's progress on others is counted."""
        now = trio.current_time()
        if call.timeout.deadline <= now and not call.request.is_probe:
            if sent is not None and (exchange := sent.running.get(call)):
                call.timeout.extend(sent.last_progress(exchange))
            else:
                call.timeout.extend(self.progress.ahead_of(math.inf, is_read=False))
        return call.timeout.deadline > now

    def goes_on(self, call: Call, sent: SentCalls | None) -> bool:
        """For a call whose timer has come. If it goes on, the timer is set again."""
        if self.is_in_time(call, sent):
            self.set(call)
        elif self._outlives_deadline(call, sent):
            self.set(call, min(trio.current_time() + self.config.timeout, call.timeout.limit))
        else:
            return False
        return True

    def _outlives_deadline(self, call: Call, sent: SentCalls | None) -> bool:
        """A keyed call does. Its deadline stays, so it is no further excuse for a silent server."""
        exchange = sent.running.get(call) if sent else None
        # Nor does it hold up a drain, and the calls behind that, for all of `maxTimeout`.
        drain_due = self._tasks_due - self.config.max_timeout + self.config.timeout
        limit = call.timeout.limit
        has_time = limit < math.inf and trio.current_time() < min(limit, drain_due)
        return bool(exchange and not exchange.is_done and has_time and call.reply.report_overdue())

    def on_progress(self, report: Progressed) -> None:
        call = report.call
        self.progress.note_report(trio.current_time())
        call.timeout.renew()  # the timer looks again when the old deadline comes
        if call.note_progress(as_number(report.progress["progress"]) or 0, report.request_id):
            call.reply.report_progress(report.progress)

    def hold_task(self, call: Call) -> None:
        """Its caller has been given a task, which lives as long as its server answers for it."""
        call.timeout.limit = self._tasks_due
        call.timeout.renew()
        self.set(call)

    def limit_tasks(self, sent: SentCalls | None, *, is_draining: bool) -> None:
        """A drain waits for tasks for `maxTimeout` at most. Otherwise they have no limit."""
        due = min(self._tasks_due, trio.current_time() + self.config.max_timeout)
        self._tasks_due = due if is_draining else math.inf
        for call in sent.held_tasks if sent else ():
            call.timeout.limit = self._tasks_due
            call.timeout.deadline = min(call.timeout.deadline, self._tasks_due)
            self.set(call)

    def open_question(self, asked: InputRequest) -> None:
        """A question renews its calls. If only one can be waiting for it, that one is held."""
        for call in asked.calls:
            call.reply.note_question()
            call.on_failure += (asked.on_call_failed,)
            call.timeout.renew(holds=len(asked.calls) == 1)

    def close_question(self, asked: InputRequest) -> None:
        for call in asked.calls:
            call.on_failure = tuple(one for one in call.on_failure if one != asked.on_call_failed)
            call.timeout.renew(holds=-(len(asked.calls) == 1))
            self.set(call)
