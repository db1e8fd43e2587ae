"""A legacy session's streams of events, which outlive the connections that carry them."""

import secrets
from collections.abc import Callable
from typing import Final

from mcpsup.errors import ServerError
from mcpsup.protocol import codec, messages, translate
from mcpsup.protocol.codec import Json
from mcpsup.protocol.messages import RequestId
from mcpsup.sidecar.http import event_ids
from mcpsup.sidecar.http.errors import RequestRefused
from mcpsup.sidecar.http.event_ids import EventId
from mcpsup.sidecar.http.outbox import Outbox, is_notification
from mcpsup.sidecar.http.replay_buffer import KeptEvent, ReplayBuffer

RETRY: Final = 1500  # milliseconds that a client waits before it resumes
_PRIMED_SINCE: Final = "2025-11-25"  # older clients fail on an event without data
_LOST: Final = (
    "the connection was cut, and mcpsup no longer has the answer: it was too old or too large to "
    "keep, or another mcpsup process had it. The request may have run, so check before you retry."
)


class SessionStreams:
    """The streams of one session that can still be resumed."""

    def __init__(
        self,
        session_name: str,
        revision: str,
        buffer: ReplayBuffer,
        undeliverable: Callable[[RequestId], None],
    ) -> None:
        """`undeliverable` is told of each question that left the buffer without being sent."""
        self.tag = session_name[:8]
        self.are_primed = revision >= _PRIMED_SINCE
        self.buffer = buffer
        self.quota = buffer.new_quota()
        self.undeliverable = undeliverable
        self._streams: dict[str, ResumableStream] = {}

    def open(self, rest: str, outbox: Outbox) -> "ResumableStream":
        """`rest` is what the stream is for, as `event_ids` puts it."""
        stream = ResumableStream(self, rest)
        self._streams[stream.name] = stream
        stream.connect(outbox, 0)
        return stream

    def parse(self, last_event_id: str) -> EventId:
        last = EventId.parse(last_event_id)
        stream = last and self._streams.get(last.stream)
        if last is None or last.session != self.tag or (stream and last.number > stream.count):
            raise RequestRefused(
                400, "this session has no such Last-Event-ID; GET without it for a new stream"
            )
        return last

    def resume_answers(self, last: EventId, outbox: Outbox) -> "ResumableStream | None":
        """Continue a POST's stream in `outbox`. If it is lost, put in errors for its requests."""
        if stream := self._streams.get(last.stream):
            stream.connect(outbox, last.number)
            return stream
        error = ServerError(
            translate.CALL_FAILED, _LOST, {"kind": "outcome_unknown", "mayHaveRun": True}
        )
        # With a status alone, the TypeScript SDK would leave its caller waiting.
        if not (errors := [messages.refusal(id, error) for id in last.unanswered]):
            raise RequestRefused(410, _LOST)
        id = EventId(self.tag, secrets.token_urlsafe(6), 1, event_ids.NOTHING)
        data = codec.encode(errors if len(errors) > 1 else errors[0])
        outbox.put_encoded(data, f"id: {id}\n".encode(), is_notification=False)
        outbox.end()
        return None

    def forget(self, stream: "ResumableStream") -> None:
        self._streams.pop(stream.name, None)

    def close(self) -> None:
        for stream in list(self._streams.values()):
            stream.close()


class ResumableStream:
    """Numbers one stream's events, keeps them, and writes them to its connection if it has one."""

    def __init__(self, streams: SessionStreams, rest: str) -> None:
        self.name = secrets.token_urlsafe(6)
        self.count = 0
        self.ended = False
        self._streams = streams
        self._rest = rest
        self._events: dict[int, KeptEvent] = {}
        self._unsent_questions: dict[int, RequestId] = {}
        self._outbox: Outbox | None = None

    @property
    def is_connected(self) -> bool:
        return self._outbox is not None and not self._outbox.ended

    def has(self, number: int) -> bool:
        return number in self._events

    def has_all_after(self, number: int) -> bool:
        return sum(one > number for one in self._events) == self.count - number

    def put(self, message: Json) -> None:
        is_question = "id" in message and self._rest != event_ids.UNSOLICITED
        if is_question and not self.is_connected:
            self._unsent_questions[self.count + 1] = message["id"]
        self._add(codec.encode(message), self._rest, is_notification(message))

    def finish(self, answer: Json | list[Json] | None) -> None:
        """End the stream with its answer, or with none, as after a cancellation."""
        self.ended = True
        if answer or self._streams.are_primed:
            self._add(codec.encode(answer) if answer else b"", event_ids.NOTHING, False)
        elif not self.has(self.count):
            self._streams.forget(self)
        if self._outbox is not None:
            self._outbox.end()

    def connect(self, outbox: Outbox, after: int) -> None:
        """Go on in `outbox`. The connection before it may be dead without our knowing."""
        if self._outbox is not None:
            self._outbox.drop()
        self._outbox = outbox
        self._unsent_questions.clear()
        for event in self._events.values():
            self._streams.buffer.rank(event, is_awaited=False)
            if event.number > after:
                # The buffer has bounded these, so the lower limit on notifications need not.
                outbox.put_encoded(event.data, event.fields, is_notification=False)
        if self.ended:
            outbox.end()
        elif self._streams.are_primed and not outbox:
            # Also on resuming, as the TypeScript SDK forgets the last id with each connection.
            self._add(b"", self._rest, True)

    def on_cut(self, outbox: Outbox) -> None:
        """This outbox's connection has failed, so its client is likely to come back for more."""
        if outbox is self._outbox:
            for event in self._events.values():
                self._streams.buffer.rank(event, is_awaited=not event.is_notification)

    def close(self) -> None:
        """Nobody can resume it any more. What is on its way to the client still goes."""
        self.ended = True
        self._streams.forget(self)
        events, self._events = self._events, {}
        for event in events.values():
            self._streams.buffer.discard(event)
        if self._outbox is not None:
            self._outbox.end()

    def _add(self, data: bytes, rest: str, is_notification: bool) -> None:
        self.count += 1
        id = EventId(self._streams.tag, self.name, self.count, rest)
        fields = f"id: {id}\n".encode() + (b"retry: %d\n" % RETRY if self.count == 1 else b"")
        if self._outbox is not None:
            self._outbox.put_encoded(data, fields, is_notification=is_notification)
        event = KeptEvent(self.count, fields, data, is_notification, self._on_discard)
        self._events[self.count] = event
        is_awaited = not (is_notification or self.is_connected)
        self._streams.buffer.keep(event, self._streams.quota, is_awaited=is_awaited)

    def _on_discard(self, event: KeptEvent) -> None:
        if (question := self._unsent_questions.pop(event.number, None)) is not None:
            self._streams.undeliverable(question)
        if self._events.pop(event.number, None) and self.ended and event.number == self.count:
            self.close()  # without its answer, the rest is of no use
