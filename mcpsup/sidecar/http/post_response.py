"""The response to a POST: plain JSON if the answer comes first and soon, and else a stream."""

import math
from collections.abc import Mapping

from mcpsup.protocol import codec
from mcpsup.protocol.codec import Json, as_object
from mcpsup.protocol.messages import Message, Request
from mcpsup.sidecar.batch import Batch
from mcpsup.sidecar.http.connection import HttpConnection
from mcpsup.sidecar.http.outbox import KEEP_ALIVE, Outbox
from mcpsup.sidecar.http.parser import RequestHead
from mcpsup.sidecar.http.timeouts import Timeouts
from mcpsup.sidecar.session import Send


class PostResponse:
    """A session calls `send` and `finish`, while the connection's task is in `write`."""

    def __init__(
        self,
        connection: HttpConnection,
        head: RequestHead,
        parsed: Message | list[Message],
        reroute: Send,
        headers: Mapping[str, str],
        statuses: Mapping[int, int],
    ) -> None:
        """`reroute` takes what this response cannot carry. `statuses` are by JSON-RPC error."""
        self._connection = connection
        self._head = head
        self._parsed = parsed
        self._reroute = reroute
        self._headers = headers
        self._statuses = statuses
        self._batch = Batch(len(parsed) if isinstance(parsed, list) else 1)
        self._is_stream = self._is_plain = False
        self.outbox = Outbox()

    def send(self, message: Json) -> None:
        if self._can_stream and not self.outbox.ended:
            self._is_stream = True
            self.outbox.put(message)
        else:
            self._reroute(message)

    def finish(self, answer: Json | None) -> None:
        self._batch.add(answer)
        if self._batch.open or self.outbox.ended:
            return
        body = self._batch.answers if isinstance(self._parsed, list) else answer
        if self._is_stream or not body:
            self.outbox.put(body)
        else:  # at once, and not after the connection's task has had its turn
            code = as_object(self._batch.answers[0].get("error")).get("code", 0)
            status = self._statuses.get(code, 200)
            self._connection.start_response(status, codec.encode(body), self._headers)
            self._is_plain = True
        self.outbox.end()

    async def write(self, quick_answers: Timeouts) -> None:
        outbox, connection = self.outbox, self._connection
        try:
            if not await outbox.wait_briefly(quick_answers):
                patience = KEEP_ALIVE if self._can_stream else math.inf
                await outbox.wait_while_connected(connection, patience)
            if self._is_plain:
                await connection.finish_response()
            elif self._is_stream or not outbox.ended or self._has_request:
                self._is_stream = True
                await outbox.stream(connection, self._headers)
            else:
                await connection.respond(202)
        finally:
            if outbox or not outbox.ended:
                outbox.drop()

    @property
    def _can_stream(self) -> bool:
        accepted = self._head.headers.get("accept", "*/*")
        return "text/event-stream" in accepted or "*/*" in accepted

    @property
    def _has_request(self) -> bool:
        members = self._parsed if isinstance(self._parsed, list) else [self._parsed]
        return any(isinstance(one, Request) for one in members)
