"""The traffic that the console has seen: trace lines, with each request paired to its answer."""

import itertools
import re
from collections import OrderedDict
from typing import Any, Final, Literal

from msgspec import Struct

from mcpsup.auth.masking import MASK
from mcpsup.console import excerpts
from mcpsup.console.ids import fresh_ids
from mcpsup.control.trace_client import Traced
from mcpsup.errors import NotFound
from mcpsup.protocol import codec
from mcpsup.protocol.codec import Json, as_object
from mcpsup.text import shorten

MAX_BYTES: Final = 16 * 2**20
MAX_ROWS: Final = 200  # that a page is sent at once

_OVERHEAD: Final = 1024  # bytes that an exchange takes beside its messages
_MAX_LABEL: Final = 200
_REPEATABLE: Final = ("tools/call", "resources/read", "prompts/get")
# In the preview of a message that the trace has shortened.
_TARGET: Final = re.compile(r'"params":\{"(?:name|uri)":"([^"\\]{1,200})"')
_ERROR: Final = re.compile(r'\{"jsonrpc":"2.0","id":[^,]+,"error":')

Status = Literal["pending", "ok", "error", "cancelled", "unanswered", "notification"]
# The instance, the server, the connection, who asked, and the request's id as JSON.
_Key = tuple[str, str, object, str, bytes]


class Message(Struct, frozen=True):
    data: bytes
    whole_size: int | None  # set if the trace has shortened it, and `data` is only its start

    @property
    def size(self) -> int:
        return self.whole_size or len(self.data)

    def excerpt(self) -> Json:
        return excerpts.of_json(self.data, self.whole_size)


class Exchange(Struct):
    """A request with its answer, or a notification, or an answer whose request was not seen."""

    id: int
    key: _Key
    time: float
    method: str
    target: str
    status: Status
    request: Message | None = None
    answer: Message | None = None
    duration: float | None = None
    cause: str = ""  # why it has no answer

    @property
    def instance(self) -> str:
        return self.key[0]

    @property
    def server(self) -> str:
        return self.key[1]

    @property
    def cost(self) -> int:
        bodies = sum(len(one.data) for one in (self.request, self.answer) if one)
        return _OVERHEAD + bodies + len(self.key[-1])

    def give_up(self, cause: str) -> None:
        """No answer is expected any more. One that comes all the same is still paired."""
        if self.status == "pending":
            self.status, self.cause = "unanswered", _label(cause)

    def row(self) -> Json:
        return {
            "id": self.id,
            "instance": self.instance,
            "server": self.server,
            "direction": self.key[3],
            "time": self.time,
            "method": self.method,
            "target": self.target,
            "status": self.status,
            "duration": self.duration,
            "size": sum(one.size for one in (self.request, self.answer) if one),
        }

    def detail(self) -> Json:
        answer = self.answer
        result = None
        if answer and not answer.whole_size and self.method in _REPEATABLE:
            result = as_object(codec.decode(answer.data, exact=True)).get("result")
        return self.row() | {
            "request": self.request and self.request.excerpt(),
            "answer": answer and answer.excerpt(),
            "result": result and excerpts.of_answer(codec.encode(result)),
            "cause": self.cause,
            "again": self._again(),
        }

    def _again(self) -> Json | None:
        """What to send it again with. A shortened request has nothing to offer."""
        is_ours = self.key[3] == "sent" and self.method in _REPEATABLE
        if not (is_ours and self.request) or self.request.whole_size:
            return None
        params = as_object(as_object(codec.decode(self.request.data, exact=True)).get("params"))
        target = params.get("uri" if self.method == "resources/read" else "name")
        return {"target": target, "arguments": codec.as_text(params.get("arguments") or {})}


class Selection(Struct, frozen=True):
    """Which exchanges a page wants."""

    instance: str | None = None
    server: str | None = None
    show: Literal["all", "calls", "problems"] = "all"
    text: str = ""  # words that must all be in it, in any case

    def includes(self, one: Exchange) -> bool:
        if self.instance not in (None, one.instance) or self.server not in (None, one.server):
            return False
        if self.show == "calls" and one.method not in _REPEATABLE:
            return False
        if self.show == "problems" and one.status not in ("error", "cancelled", "unanswered"):
            return False
        if not (words := self.text.encode(errors="replace").lower().split()):
            return True
        label = f"{one.server} {one.method} {one.target} {one.status}".encode(errors="replace")
        bodies = [message.data for message in (one.request, one.answer) if message]
        content = b" ".join([label, *bodies]).lower()
        return all(word in content for word in words)


class Exchanges:
    """The latest exchanges of all instances, within MAX_BYTES."""

    def __init__(self) -> None:
        self.version = 0  # differs after any change
        self.dropped = 0  # lines, mostly because we have read too slowly
        self._by_id: OrderedDict[int, Exchange] = OrderedDict()
        self._open: dict[_Key, Exchange] = {}  # the requests that have no answer
        self._ids = fresh_ids()
        self._size = 0

    def add(self, instance: str, traced: Traced) -> None:
        self.version += 1
        if isinstance(traced, bytes):
            try:
                self._add_line(instance, as_object(codec.read(traced, mend_halves=True)[0]))
            except ValueError:  # a message that is as deep as may be, and its line one deeper
                self.dropped += 1
        elif "server" in traced:
            self._add_note(instance, traced)
        while self._size > MAX_BYTES:
            self._forget(self._by_id.popitem(last=False)[1])

    def note_end_of_trace(self, instance: str) -> None:
        self.version += 1
        self._give_up((instance,), "the trace ended first")

    def _add_line(self, instance: str, line: Json) -> None:
        self.dropped += line.get("dropped", 0)
        body, time = as_object(line["message"]), codec.as_number(line["time"]) or 0
        data = body["preview"].encode() if "size" in line else codec.encode(line["message"])
        message, asker = Message(data, line.get("size")), line["direction"]
        if "method" not in body:
            asker = "sent" if asker == "received" else "received"
        key = (instance, line["server"], line["connection"], asker, codec.encode(body.get("id")))
        if "method" in body:
            self._add_request(key, time, body, message)
        else:
            self._add_answer(key, time, body, message)

    def _add_note(self, instance: str, note: Json) -> None:
        place = (instance, note["server"], note["connection"])
        key = (*place, "sent", codec.encode(note.get("id")))
        if note["event"] == "ended":
            self._give_up(place, note["cause"])
        elif note["event"] == "unanswered" and key in self._open:
            self._open[key].give_up(note["cause"])
        elif note["event"] == "open" and key in self._open:  # known from an earlier trace
            self._open[key].status = "pending"
        elif note["event"] == "open":
            began, id = note["time"] - note["age"], next(self._ids)
            waiting = Exchange(id, key, began, note["method"], note["tool"], "pending")
            self._open[key] = self._keep(waiting)

    def _give_up(self, place: tuple[object, ...], cause: str) -> None:
        for key, exchange in self._open.items():
            if key[: len(place)] == place:
                exchange.give_up(cause)

    def _add_request(self, key: _Key, time: float, body: Json, message: Message) -> None:
        params, method = as_object(body.get("params")), _label(body["method"])
        target = _label(params.get("name") or params.get("uri"))
        if message.whole_size and (found := _TARGET.search(body["preview"], 0, 2 * _MAX_LABEL)):
            target = found[1]
        status: Status = "pending" if "id" in body else "notification"
        exchange = self._keep(Exchange(next(self._ids), key, time, method, target, status, message))
        if status == "pending":
            self._open[key] = exchange
        elif method == "notifications/cancelled":
            meant = (*key[:-1], codec.encode(params.get("requestId")))
            if meant in self._open:
                self._open[meant].status = "cancelled"

    def _add_answer(self, key: _Key, time: float, body: Json, message: Message) -> None:
        if exchange := self._open.pop(key, None):
            exchange.duration = time - exchange.time
        else:
            exchange = self._keep(Exchange(next(self._ids), key, time, "", "", "ok"))
        is_error = "error" in body or as_object(body.get("result")).get("isError") is True
        is_error |= bool(message.whole_size and _ERROR.match(body["preview"]))
        exchange.answer, exchange.status = message, "error" if is_error else "ok"
        self._size += len(message.data)

    def _keep(self, exchange: Exchange) -> Exchange:
        self._by_id[exchange.id] = exchange
        self._size += exchange.cost
        return exchange

    def _forget(self, exchange: Exchange) -> None:
        self._size -= exchange.cost
        if self._open.get(exchange.key) is exchange:
            del self._open[exchange.key]

    def get(self, id: int) -> Exchange:
        if id not in self._by_id:
            raise NotFound("This message is no longer kept, since newer ones needed its room.")
        return self._by_id[id]

    def rows(self, selection: Selection) -> list[Json]:
        """The latest first."""
        found = filter(selection.includes, reversed(self._by_id.values()))
        return [one.row() for one in itertools.islice(found, MAX_ROWS)]

    def clear(self, selection: Selection) -> None:
        for exchange in list(filter(selection.includes, self._by_id.values())):
            self._forget(self._by_id.pop(exchange.id))
        self.version += 1
        self.dropped = 0


def has_mask(*values: Any) -> bool:
    """Whether a secret's mask is anywhere in these, where the secret itself would have to be."""
    return MASK.encode() in codec.encode(values)


def _label(value: Any) -> str:
    return shorten(value, _MAX_LABEL) if isinstance(value, str) else ""
