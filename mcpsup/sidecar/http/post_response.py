"""The response to a POST: plain JSON if the answer comes first and soon, and else a stream."""

import math
from collections.abc import Mapping

from mcpsup.protocol import codec
from mcpsup.protocol.codec import Json, as_object
from mcpsup.protocol.messages import Message, Request, RequestId
from mcpsup.sidecar.batch import Batch
from mcpsup.sidecar.http import event_ids
from mcpsup.sidecar.http.app import HttpApp
from mcpsup.sidecar.http.connection import HttpConnection
from mcpsup.sidecar.http.errors import ClientDisconnected
from mcpsup.sidecar.http.outbox import KEEP_ALIVE, Outbox
from mcpsup.sidecar.http.parser import RequestHead
from mcpsup.sidecar.http.resumable import ResumableStream, SessionStreams
from mcpsup.sidecar.session import Send


class PostResponse:
    """A session calls `send` and `finish`, while the connection's task is in `write`."""

    def __init__(
        self,
        app: HttpApp,
        connection: HttpConnection,
        head: RequestHead,
        parsed: Message | list[Message],
        reroute: Send,
        headers: Mapping[str, str],
        statuses: Mapping[int, int],
        streams: SessionStreams | None = None,
    ) -> None:
        """`reroute` takes what this response cannot carry. `statuses` are by JSON-RPC error.

        With a legacy session's `streams`, a response that becomes a stream can be resumed.
        """
        self._app = app
        self._streams = streams
        self._resumable: ResumableStream | None = None
        self._connection = connection
        self._head = head
        self._parsed = parsed
        self._reroute = reroute
        self._headers = headers
        self._statuses = statuses
        self._batch = Batch(len(parsed) if isinstance(parsed, list) else 1)
        self._is_stream = self._is_plain = False
        self.outbox = Outbox(app.unsent_budget)

    def send(self, message: Json) -> None:
        if self._can_stream and not self.outbox.ended:
            self._become_stream()
        sink = self._resumable or self.outbox
        if self._can_stream and not sink.ended:
            sink.put(message)
        else:
            self._reroute(message)

    def finish(self, answer: Json | None) -> None:
        self._batch.add(answer)
        if self._batch.open or (self._resumable or self.outbox).ended:
            return
        body = self._batch.answers if isinstance(self._parsed, list) else answer
        if self._resumable is not None:
            self._resumable.finish(body)
        elif self._is_stream or not body:
            self.outbox.put(body)
        else:  # at once, and not after the connection's task has had its turn
            first = self._batch.answers[0]
            code = as_object(first["error"]).get("code", 0) if "error" in first else 0
            status = self._statuses.get(code, 200)
            self._connection.start_response(status, data := codec.encode(body), self._headers)
            self._is_plain = True
            if self._connection.has_unsent:
                self.outbox.count_plain(len(data))
        self.outbox.end()
        self._batch.answers.clear()  # or a client that does not read would keep them in memory

    async def write(self) -> None:
        outbox, connection = self.outbox, self._connection
        try:
            await self._wait_for_output()
            if self._is_plain and not connection.has_unsent:
                await connection.finish_response()
            elif self._is_plain:
                await self._finish_plain()
            elif self._is_stream or not outbox.ended or self._request_ids:
                self._is_stream = True
                await outbox.stream(connection, self._headers)
            else:
                await connection.respond(202)
        except BaseException:
            outbox.drop()
            if self._resumable is not None:
                self._resumable.on_cut(outbox)
            raise

    async def _wait_for_output(self) -> None:
        if self._streams is not None and self._streams.are_primed and self._asks_for_stream:
            if not await self.outbox.wait_briefly(self._app.slow_answers):
                self._become_stream()
        elif not await self.outbox.wait_briefly(self._app.quick_answers):
            patience = KEEP_ALIVE if self._can_stream else math.inf
            await self.outbox.wait_while_connected(self._connection, patience)

    async def _finish_plain(self) -> None:
        with self.outbox.connection:
            await self._connection.finish_response()
            self.outbox.count_plain(0)
            return
        raise ClientDisconnected

    def _become_stream(self) -> None:
        self._is_stream = True
        if self._streams is not None and self._resumable is None:
            rest = event_ids.answers_to(self._request_ids)
            self._resumable = self._streams.open(rest, self.outbox)

    @property
    def _asks_for_stream(self) -> bool:
        return "text/event-stream" in self._head.headers.get("accept", "")

    @property
    def _can_stream(self) -> bool:
        accepted = self._head.headers.get("accept", "*/*")
        return "text/event-stream" in accepted or "*/*" in accepted

    @property
    def _request_ids(self) -> list[RequestId]:
        members = self._parsed if isinstance(self._parsed, list) else [self._parsed]
        return [one.id for one in members if isinstance(one, Request)]
