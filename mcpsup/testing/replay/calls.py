"""Putting a server's messages together into whole calls, in a form that belongs to neither era.

One call may be many messages: progress, logs, questions with their answers, the modern era's
rounds of input, and a task with its polls.
"""

import sys
from typing import Any, Final

from msgspec import Struct, field

from mcpsup.auth.masking import MASK
from mcpsup.errors import ServerError
from mcpsup.protocol import codec, messages, revisions, tasks
from mcpsup.protocol.codec import Json, as_object, open_members
from mcpsup.protocol.messages import Notification, Request, RequestId, Response
from mcpsup.protocol.revisions import Kind
from mcpsup.testing.replay import matching
from mcpsup.testing.replay.lines import Line

# A legacy server asks for the roots whenever it likes, so that question belongs to no call.
_ASKED_IN_CALLS: Final = ("elicitation/create", "sampling/createMessage")

REFUSED: Final[Json] = {"action": "error"}  # stands for a client's error in place of an answer

_Id = tuple[int | None, RequestId | None]  # with its connection


class Turn(Struct):
    """What a server sends in a call until it needs answers, or until the outcome."""

    notifications: list[Notification] = field(default_factory=list)
    questions: dict[str, Json] = field(default_factory=dict)  # as in `inputRequests`
    answers: dict[str, Json] = field(default_factory=dict)


_SILENT: Final = Turn()  # which most calls share


class Call(Struct, eq=False):
    """One recorded call. A recording may have very many, so it is kept small."""

    line: int
    method: str
    name: str  # of its tool or prompt, if it has one
    key: bytes  # of the request, as it is matched
    has_caller: bool  # as far as the trace says. mcpsup's own probes and setup calls have none.
    turns: tuple[Turn, ...] = (_SILENT,)
    answer: bytes | ServerError | None = None  # a result stays bytes until it is played
    was_task: bool = False
    why_no_outcome: str = "it was never answered"
    # No caller has got its outcome, so it is replayed only if there is no other like it.
    is_spare: bool = True
    # What changed with it.
    lists: tuple[tuple[Kind, list[Any]], ...] = ()
    updated: dict[str, None] | None = None  # URIs

    @property
    def request(self) -> Json:
        return matching.request_of(self.key)

    @property
    def outcome(self) -> Response | None:
        if isinstance(self.answer, bytes):
            result, _ = codec.read(self.answer, mend_halves=True)
            is_object = codec.kind_of(result) is dict
            return Response(None, as_object(result) if is_object else codec.as_scalar(result))
        return None if self.answer is None else Response(None, error=self.answer)

    def keep(self, outcome: Response) -> None:
        self.answer = outcome.error or codec.encode(outcome.result)

    def last_turn(self) -> Turn:
        """To add to."""
        if self.turns[-1] is _SILENT:
            self.turns = (*self.turns[:-1], Turn())
        return self.turns[-1]


class _Open(Struct):
    """A request that waits for its answer: the call's own, or one about its task."""

    call: Call
    request: Request
    is_cancelled: bool = False


class CallReader:
    """Takes one server's messages in their order, and leaves its `calls`."""

    def __init__(self) -> None:
        self.calls: list[Call] = []  # in the order in which they were sent
        self._open: dict[_Id, _Open] = {}
        self._running: dict[int | None, dict[Call, None]] = {}  # by connection, without tasks
        self._by_token: dict[_Id, Call] = {}
        self._by_trace_id: dict[int | None, Call] = {}
        self._by_task: dict[object, Call] = {}
        self._asked: dict[_Id, Turn] = {}
        # Calls whose next round is to come, and the last one taken up, by request and state.
        self._parked: dict[tuple[bytes, bytes], list[Call]] = {}
        self._resumed: dict[tuple[bytes, bytes], Call] = {}

    def forget_ids(self) -> None:
        """What follows is another recording."""
        for table in (self._open, self._running, self._by_token, self._by_trace_id, self._asked):
            table.clear()

    def finish(self, last_gap: int) -> None:
        """A call whose answer may be in a gap keeps its place, unless it was sent again."""
        latest = set(self._by_trace_id.values()) if last_gap else set()
        for found in self._open.values():
            call = found.call
            is_latest = call in latest or not call.has_caller
            if call.line < last_gap and call.is_spare and is_latest and not found.is_cancelled:
                call.why_no_outcome, call.is_spare = "its answer may have been lost", False
        if any(call.has_caller for call in self.calls):
            for call in self.calls:
                call.is_spare |= not call.has_caller

    def on_request(self, line: Line, request: Request) -> None:
        if request.method.startswith("tasks/"):
            if call := self._by_task.get(str(request.params.get("taskId"))):
                self._open[line.connection, request.id] = _Open(call, request)
                _note_answers(call, request.params)
            return
        call = self._continued(request) or self._begin(line, request)
        if earlier := self._open.get((line.connection, request.id)):
            self._running.get(line.connection, {}).pop(earlier.call, None)
        self._open[line.connection, request.id] = _Open(call, request)
        self._running.setdefault(line.connection, {})[call] = None
        token = messages.as_id(as_object(request.params.get("_meta")).get("progressToken"))
        if token is not None:
            self._by_token[line.connection, token] = call
        if line.call is not None:
            self._by_trace_id[line.call] = call

    def on_cancelled(self, line: Line, params: Json) -> None:
        found = self._open.get((line.connection, messages.as_id(params.get("requestId"))))
        if found and not found.request.method.startswith("tasks/"):
            found.is_cancelled = True
            found.call.why_no_outcome = "it was cancelled before its answer"
            self._running[line.connection].pop(found.call, None)

    def on_response(self, line: Line, response: Response) -> None:
        if (found := self._open.pop((line.connection, response.id), None)) is None:
            return
        call, method = found.call, found.request.method
        self._running.get(line.connection, {}).pop(call, None)
        if method.startswith("tasks/") and method != "tasks/result":
            self._on_task_state(line, call, as_object(response.result))
        elif found.is_cancelled:
            # An error now only confirms the cancellation.
            is_whole = response.error is None and not line.is_cut
            if is_whole and not self._goes_on(found, as_object(response.result)):
                call.keep(response)
        elif line.is_cut:
            _cut(call, line)
        elif not self._goes_on(found, as_object(response.result)):
            _end(call, response, is_task=method == "tasks/result")

    def on_question(self, line: Line, request: Request) -> None:
        """A legacy server asks. If it is not sure for which call, no call will ask."""
        if request.method not in _ASKED_IN_CALLS or "task" in request.params or line.is_cut:
            return
        running = self._running.get(line.connection, {})
        call = self._named(line, request.params) or (len(running) == 1 and next(iter(running)))
        if call and call.is_spare:
            params = tasks.related(request.params, None)
            self._asked[line.connection, request.id] = call.last_turn()
            _ask(call, {"question": {"method": request.method, "params": params}})

    def on_answer(self, line: Line, response: Response) -> None:
        turn = self._asked.pop((line.connection, response.id), None)
        if turn is not None and not line.is_cut:
            turn.answers["question"] = REFUSED if response.error else as_object(response.result)

    def on_notification(self, line: Line, notification: Notification) -> None:
        method, params = notification.method, notification.params
        if method == "notifications/resources/updated":
            if cause := self.cause(line):
                cause.updated = cause.updated or {}
                cause.updated[str(params.get("uri"))] = None
            return
        if method == "notifications/progress":
            token = messages.as_id(params.get("progressToken"))
            call = self._by_token.get((line.connection, token))
        else:
            call = self._named(line, params) or self._newest_running(line)
        if call is not None and call.is_spare:
            call.last_turn().notifications.append(Notification(method, tasks.related(params, None)))

    def cause(self, line: Line) -> Call | None:
        """The call that most likely led to a change that is noticed at this line."""
        return self._newest_running(line) or (self.calls[-1] if self.calls else None)

    def _newest_running(self, line: Line) -> Call | None:
        return next(reversed(self._running.get(line.connection, {})), None)

    def _named(self, line: Line, params: Json) -> Call | None:
        """The call that a message is known to be about."""
        return self._by_task.get(str(tasks.related_id(params))) or self._by_trace_id.get(line.call)

    def _begin(self, line: Line, request: Request) -> Call:
        subject = matching.subject(request.method, request.params)
        method, name = sys.intern(request.method), sys.intern(str(subject["params"].get("name")))
        call = Call(line.number, method, name, matching.key(subject), line.call is not None)
        self.calls.append(call)
        return call

    def _continued(self, request: Request) -> Call | None:
        """The call of which this is a further round, or a round that is sent again."""
        if not is_round(request.params):
            return None
        subject = matching.subject(request.method, request.params)
        key = matching.key(subject), matching.key(codec.plain(request.params.get("requestState")))
        if parked := self._parked.get(key):
            self._resumed[key] = parked.pop()
        if (call := self._resumed.get(key)) is None or not call.is_spare:
            return None
        _note_answers(call, request.params)
        return call

    def _goes_on(self, found: _Open, result: Json) -> bool:
        """Whether this result is not the outcome, but announces a task or asks for input."""
        call = found.call
        if created := tasks.created(result, was_asked_for="task" in found.request.params):
            self._by_task[str(tasks.state_of(created[0]).get("taskId"))] = call
            call.was_task, call.why_no_outcome = True, "its task had not ended"
            return True
        if open_members(result, ("resultType",)).get("resultType") != "input_required":
            return False
        _ask(call, as_object(result.get("inputRequests")))
        call.why_no_outcome = "its request for input was never answered"
        # The trace masks the state that a setup call sends back.
        for state in {matching.key(codec.plain(result.get("requestState"))), matching.key(MASK)}:
            self._parked.setdefault((call.key, state), []).append(call)
        return True

    def _on_task_state(self, line: Line, call: Call, state: Json) -> None:
        """In the modern form, a task's state holds its questions or its outcome."""
        status = open_members(state, ("status",)).get("status")
        if not call.is_spare:
            return
        if line.is_cut:
            call.why_no_outcome = _was_cut(line)
        elif status == "cancelled":
            call.why_no_outcome = "its task was cancelled"
        elif status == "completed" and "result" in state:
            _end(call, Response(None, open_members(state["result"])), is_task=True)
        elif status == "failed" and "error" in state:
            _end(call, Response(None, error=messages.as_error(state["error"])[0]))
        elif asked := as_object(state.get("inputRequests")):
            known = {key for turn in call.turns for key in turn.questions}
            _ask(call, {key: one for key, one in asked.items() if key not in known})


def is_round(params: Json) -> bool:
    """Whether a modern request continues an earlier one."""
    return "inputResponses" in params or "requestState" in params


def _ask(call: Call, questions: Json) -> None:
    if questions:
        call.last_turn().questions = {key: as_object(one) for key, one in questions.items()}
        call.turns += (_SILENT,)


def _note_answers(call: Call, params: Json) -> None:
    """A server may use a key again in a later round."""
    for key, answer in as_object(params.get("inputResponses")).items():
        if turn := next((one for one in reversed(call.turns) if key in one.questions), None):
            turn.answers[key] = as_object(answer)


def _end(call: Call, response: Response, *, is_task: bool = False) -> None:
    if is_task and isinstance(response.result, dict):
        response = Response(None, tasks.related(response.result, None))
    call.keep(response)
    call.is_spare = _is_resent_after(response.error)


def _cut(call: Call, line: Line) -> None:
    """It keeps its place among the calls like it, so that none gets another's answer."""
    call.why_no_outcome, call.is_spare = _was_cut(line), False


def _was_cut(line: Line) -> str:
    return f"the trace cut its answer short, at line {line.number}"


def _is_resent_after(error: ServerError | None) -> bool:
    """Whether mcpsup supplies what this error asks for, and sends the call again."""
    return error is not None and (
        error.code == revisions.HEADER_MISMATCH or tasks.is_missing_extension(error)
    )
