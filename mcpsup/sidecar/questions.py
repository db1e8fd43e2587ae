"""Putting a server's question to a legacy client, as a request of our own."""

import itertools
from collections.abc import Callable

import trio

from mcpsup.errors import ServerError
from mcpsup.protocol import messages
from mcpsup.protocol.codec import Json, as_object
from mcpsup.protocol.messages import RequestId, Response
from mcpsup.supervision.caller import Question


class Questions:
    def __init__(self) -> None:
        self._ids = itertools.count(1)
        self._open: dict[RequestId | None, trio.MemorySendChannel[Response]] = {}
        # A client must not be sent requests before its handshake is over.
        self.allowed = trio.Event()

    async def ask(self, question: Question, send: Callable[[Json], None]) -> Json:
        await self.allowed.wait()
        id = f"mcpsup-{next(self._ids)}"
        self._open[id], answers = trio.open_memory_channel[Response](1)
        params = question.params
        if params.get("mode") == "url":
            params = {"elicitationId": id, **params}
        send(messages.request(id, question.method, params))
        try:
            response = await answers.receive()
        finally:
            if self._open.pop(id, None):
                details = {"requestId": id, "reason": "the server no longer needs an answer"}
                send(messages.notification("notifications/cancelled", details))
        if response.error is not None:
            raise response.error
        return as_object(response.result)

    def close(self) -> None:
        for id in list(self._open):
            self.refuse(id, "the client has gone")

    def on_response(self, response: Response) -> None:
        if waiting := self._open.pop(response.id, None):
            waiting.send_nowait(response)

    def on_unusable(self, id: RequestId | None, reason: str) -> None:
        self.refuse(id, f"the client's answer is unusable: {reason}")

    def refuse(self, id: RequestId | None, reason: str) -> None:
        self.on_response(Response(id, error=ServerError(messages.INTERNAL_ERROR, reason)))
