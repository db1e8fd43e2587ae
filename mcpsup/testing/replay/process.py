"""How a replayed server answers: it plays recorded calls in the form of the recording's era."""

import secrets
from collections.abc import Callable
from typing import Any, Final

import trio
from msgspec import Struct, field

from mcpsup.errors import ServerError
from mcpsup.protocol import codec, messages, methods, repair, revisions, tasks
from mcpsup.protocol.codec import Json, as_object
from mcpsup.protocol.messages import Notification, RequestId, Response
from mcpsup.testing.replay import matching
from mcpsup.testing.replay.calls import REFUSED, Call, is_round
from mcpsup.testing.replay.player import NotRecorded, Player, Position
from mcpsup.testing.responder import SILENCE, Process, Script
from mcpsup.transports.base import Receiver

NOT_RECORDED: Final = -31002  # beside the codes in protocol/translate.py

_MAX_PARKED: Final = 10_000
_POLL_INTERVAL: Final = 50  # milliseconds


class Hooks(Struct, frozen=True):
    """What a process leaves to its server."""

    is_own_tool: Callable[[Any], bool]  # one that the test has added as a function
    on_played: Callable[[Process, Call], None]  # just before the outcome is written
    on_unrecorded: Callable[[str], None]


class _Task(Struct):
    """A call that is played as a task of the legacy form."""

    state: Json
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)
    ended: trio.Event = field(default_factory=trio.Event)
    outcome: Response | None = None


class ReplayProcess(Process):
    """Answers calls from a recording, and all else as any in-memory server does."""

    def __init__(
        self, server: Script, receiver: Receiver, handshake: Json, player: Player, hooks: Hooks
    ) -> None:
        super().__init__(server, receiver)
        self._handshake, self._player, self._hooks = handshake, player, hooks
        # Messages as they were sent, until they are read. The journal's have lost digits.
        self._exact: dict[tuple[bool, RequestId], Json] = {}
        self._playing: dict[RequestId, trio.CancelScope] = {}
        self._parked: dict[str, Position] = {}  # by `requestState`
        self._tasks: dict[str, _Task] = {}
        self._offered: Json = {}  # by a legacy client

    def send(self, message: Json) -> int:
        if "id" in message:
            self._exact["method" in message, message["id"]] = codec.plain(message, exact=True)
        return super().send(message)

    async def usual(self, request: Json) -> Any:
        method, params = request["method"], request["params"]
        exact = self._exact.pop((True, request["id"]))["params"]
        row = methods.lookup(method)
        is_call = row.is_use or method == "completion/complete" or methods.is_unknown(method)
        if self.server.modern != (revisions.PROTOCOL_VERSION in params.get("_meta", {})):
            return await super().usual(request)  # which refuses it
        if method in ("initialize", "server/discover"):
            self._offered = params.get("capabilities", {})
            return self._describe()
        if row.is_for_tasks:
            return await self._about_task(method, params)
        if not is_call or (method == "tools/call" and self._hooks.is_own_tool(params.get("name"))):
            return await super().usual(request)
        try:
            with self._playing.setdefault(request["id"], trio.CancelScope()):
                return await self._call(request, exact)
            return SILENCE
        except NotRecorded as problem:
            # A client may try an extension's method to find out whether it is there.
            code = messages.METHOD_NOT_FOUND if methods.is_unknown(method) else NOT_RECORDED
            raise self._refusal(problem, code) from None
        finally:
            del self._playing[request["id"]]

    async def _take(self, message: Json, nursery: trio.Nursery) -> None:
        if message.get("method") == "notifications/cancelled" and (
            playing := self._playing.get(message["params"]["requestId"])
        ):
            playing.cancel()
        elif "method" not in message:
            message = self._exact.pop((False, message["id"]), message)
        await super()._take(message, nursery)

    def _describe(self) -> Json:
        """As recorded, with whatever the test has changed."""
        described = self._handshake | {"capabilities": self.server.capabilities}
        described |= {"instructions": self.server.instructions}
        if self.server.modern:
            return described | {"supportedVersions": [revisions.MODERN]}
        return {"protocolVersion": revisions.LEGACY[0]} | described

    async def _call(self, request: Json, exact: Json) -> Any:
        params = request["params"]
        if self.server.modern and is_round(params):
            if (position := self._parked.pop(str(params.get("requestState")), None)) is None:
                raise ServerError(messages.INVALID_PARAMS, "unknown or expired requestState")
            given = as_object(exact.get("inputResponses"))
            answers = {key: as_object(one) for key, one in given.items()}
            if unanswered := self._askable(position, params).keys() - answers.keys():
                raise ServerError(messages.INVALID_PARAMS, f"no answer to {min(unanswered)}")
            return await self._play(request, self._player.advance(position, answers))
        position = self._player.begin(matching.subject(request["method"], exact))
        if "task" in params and not self.server.modern:
            return await self._play_as_task(request, position)
        return await self._play(request, position)

    async def _play(self, request: Json, position: Position, task_id: str | None = None) -> Any:
        """Play up to the outcome, or in the modern era up to the next questions."""
        while True:
            for notification in position.turn.notifications:
                self._notify(request, notification, task_id)
                await trio.lowlevel.checkpoint()  # or a burst would overflow its readers' queues
            if position.is_last:
                break
            questions = self._askable(position, request["params"])
            if questions and self.server.modern:
                return self._park(position, questions)
            answers = {key: await self._ask(request, questions[key], task_id) for key in questions}
            position = self._player.advance(position, answers)
        if (outcome := position.call.outcome) is None:
            raise self._player.without_outcome(position.call)
        self._hooks.on_played(self, position.call)
        return _unwrap(outcome)

    def _notify(self, request: Json, notification: Notification, task_id: str | None) -> None:
        meta, params = request["params"].get("_meta", {}), notification.params
        if notification.method == "notifications/progress":
            if "progressToken" not in meta:
                return
            params = params | {"progressToken": meta["progressToken"]}
        elif notification.method == "notifications/message" and self.server.modern:
            wanted = meta.get(revisions.LOG_LEVEL)
            level = repair.log_message(params, lambda change: None)["level"]
            if wanted is None or revisions.severity(level) < revisions.severity(wanted):
                return
        message = messages.notification(notification.method, tasks.related(params, task_id))
        self._write_about(request, message)

    async def _ask(self, request: Json, question: Json, task_id: str | None) -> Json:
        params = tasks.related(as_object(question.get("params")), task_id)
        id = next(self._ids)
        self._questions[id], responses = trio.open_memory_channel[Json](1)
        self._write_about(request, messages.request(id, question["method"], params))
        try:
            response = await responses.receive()
        finally:
            if self._questions.pop(id, None):
                self.write(method="notifications/cancelled", params={"requestId": id})
        return as_object(response["result"]) if "result" in response else REFUSED

    def _write_about(self, request: Json, message: Json) -> None:
        """As on the request's own HTTP stream, so that mcpsup need not guess whom it concerns."""
        parsed = messages.parse(codec.encode(message), from_server=True)
        if not (self.frozen or isinstance(parsed, list)) and self.is_alive:
            self.receiver.on_message(parsed, request["id"])

    def _askable(self, position: Position, params: Json) -> dict[str, Json]:
        """The questions that the client has said it can answer."""
        offered = params.get("_meta", {}).get(revisions.CLIENT_CAPABILITIES, self._offered)
        return {key: one for key, one in position.questions.items() if _can_answer(offered, one)}

    def _park(self, position: Position, questions: Json) -> Json:
        self._parked[state := secrets.token_urlsafe(12)] = position
        if len(self._parked) > _MAX_PARKED:
            del self._parked[next(iter(self._parked))]
        return {"resultType": "input_required", "inputRequests": questions, "requestState": state}

    async def _play_as_task(self, request: Json, position: Position) -> object:
        """A legacy client that asks for a task cannot take a result."""
        id = secrets.token_urlsafe(12)
        state = {"taskId": id, "status": "working", "pollInterval": _POLL_INTERVAL}
        state["ttl"] = as_object(request["params"]["task"]).get("ttl")
        task = self._tasks[id] = _Task(state)
        self.write(id=request["id"], result={"task": state})
        status = "cancelled"
        with task.scope:
            try:
                task.outcome = Response(None, await self._play(request, position, id))
            except NotRecorded as problem:
                task.outcome = Response(None, error=self._refusal(problem, NOT_RECORDED))
            except ServerError as error:
                task.outcome = Response(None, error=error)
            is_error = codec.as_scalar(as_object(task.outcome.result).get("isError")) is True
            status = "failed" if is_error or task.outcome.error else "completed"
        state["status"] = status
        task.ended.set()
        self.write(method="notifications/tasks/status", params=state)
        return SILENCE

    async def _about_task(self, method: str, params: Json) -> Any:
        if (task := self._tasks.get(params.get("taskId", ""))) is None:
            raise ServerError(messages.INVALID_PARAMS, "unknown task")
        if method == "tasks/cancel":
            task.scope.cancel()
        if method != "tasks/get":
            await task.ended.wait()
        if method != "tasks/result":
            return task.state
        self._tasks.pop(task.state["taskId"], None)  # mcpsup keeps the outcome from here on
        cancelled = ServerError(messages.INTERNAL_ERROR, "the task was cancelled")
        return _unwrap(task.outcome or Response(None, error=cancelled))

    def _refusal(self, problem: NotRecorded, code: int) -> ServerError:
        self._hooks.on_unrecorded(str(problem))
        return ServerError(code, str(problem))


def _can_answer(offered: Json, question: Json) -> bool:
    needed = revisions.QUESTIONS.get(str(question.get("method")))
    if needed != "elicitation" or needed not in offered:
        return needed in offered
    mode = as_object(question.get("params")).get("mode", "form")
    return str(mode) in (as_object(offered[needed]) or ["form"])


def _unwrap(outcome: Response) -> Any:
    if (error := outcome.error) is not None:
        raise ServerError(error.code, error.message, error.data)  # without an earlier traceback
    return outcome.result
