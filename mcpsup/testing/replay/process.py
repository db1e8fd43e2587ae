"""How a replayed server answers: it plays recorded calls in the form of the recording's era."""

import secrets
from collections.abc import Callable
from typing import Any, Final

import trio
from msgspec import Struct

from mcpsup.errors import ServerError
from mcpsup.protocol import capabilities, codec, messages, methods, repair, revisions, tasks
from mcpsup.protocol.codec import Json, as_object
from mcpsup.protocol.messages import Notification, RequestId, Response
from mcpsup.testing.replay import matching
from mcpsup.testing.replay.calls import REFUSED, Call, is_round
from mcpsup.testing.replay.played_task import PlayedTask, unwrap
from mcpsup.testing.replay.player import NotRecorded, Player, Position
from mcpsup.testing.responder import SILENCE, Process, Script
from mcpsup.transports.base import Receiver

NOT_RECORDED: Final = -31002  # beside the codes in protocol/translate.py

_MAX_PARKED: Final = 10_000


class Hooks(Struct, frozen=True):
    """What a process leaves to its server."""

    is_own_tool: Callable[[Any], bool]  # one that the test has added as a function
    on_played: Callable[[Process, Call], None]  # just before the outcome is written
    on_unrecorded: Callable[[str], None]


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
        self._tasks: dict[str, PlayedTask] = {}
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
            return await self._about_task(method, exact)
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
        if self._is_task(position.call, params):
            return await self._play_as_task(request, position)
        return await self._play(request, position)

    async def _play(self, request: Json, position: Position, task: PlayedTask | None = None) -> Any:
        """Play up to the outcome. A modern call that is no task stops at its next questions."""
        task_id = task.id if task and not self.server.modern else None
        while True:
            for notification in position.turn.notifications:
                self._notify(request, notification, task_id)
                await trio.lowlevel.checkpoint()  # or a burst would overflow its readers' queues
            if position.is_last:
                break
            questions = self._askable(position, request["params"])
            if not (questions and self.server.modern):
                answers = {k: await self._ask(request, q, task_id) for k, q in questions.items()}
            elif task is not None:
                answers = await task.ask(questions)
            else:
                return self._park(position, questions)
            position = self._player.advance(position, answers)
        outcome = self._player.end(position.call)
        self._hooks.on_played(self, position.call)
        return unwrap(outcome)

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

    def _is_task(self, call: Call, params: Json) -> bool:
        """In the legacy form the client decides, and in the modern one the server."""
        if not self.server.modern:
            return "task" in params
        offered = params["_meta"].get(revisions.CLIENT_CAPABILITIES, {})
        return call.was_task and capabilities.has_extension(offered, revisions.TASKS)

    async def _play_as_task(self, request: Json, position: Position) -> object:
        def announce(method: str, state: Json) -> None:
            self.write(method=method, params=state)

        ttl = as_object(request["params"].get("task")).get("ttl")
        task, outcome = PlayedTask(ttl, announce, modern=self.server.modern), None
        self._tasks[task.id] = task
        self.write(id=request["id"], result=task.creation())
        with task.scope:
            try:
                outcome = Response(None, await self._play(request, position, task))
            except NotRecorded as problem:
                outcome = Response(None, error=self._refusal(problem, NOT_RECORDED))
            except ServerError as error:
                outcome = Response(None, error=error)
        task.end(outcome)
        return SILENCE

    async def _about_task(self, method: str, params: Json) -> Any:
        if (task := self._tasks.get(str(params.get("taskId")))) is None:
            raise ServerError(messages.INVALID_PARAMS, "unknown task")
        try:
            return await task.answer(method, params)
        finally:
            if task.was_fetched:  # mcpsup keeps the outcome from here on
                self._tasks.pop(task.id, None)

    def _refusal(self, problem: NotRecorded, code: int) -> ServerError:
        self._hooks.on_unrecorded(str(problem))
        return ServerError(code, str(problem))


def _can_answer(offered: Json, question: Json) -> bool:
    needed = revisions.QUESTIONS.get(str(question.get("method")))
    if needed != "elicitation" or needed not in offered:
        return needed in offered
    mode = as_object(question.get("params")).get("mode", "form")
    return str(mode) in (as_object(offered[needed]) or ["form"])
