"""The traffic that the console has seen: trace lines, with each request paired to its answer."""

import itertools
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any, Final, Literal

from msgspec import Struct

from mcpsup.auth.masking import MASK
from mcpsup.console import excerpts
from mcpsup.errors import NotFound
from mcpsup.protocol import codec
from mcpsup.protocol.codec import Json, as_object
from mcpsup.text import shorten

MAX_BYTES: Final = 16 * 2**20
MAX_ROWS: Final = 200  # that a page is sent at once

_OVERHEAD: Final = 1024  # bytes that an exchange takes beside its messages
_MAX_LABEL: Final = 200
_REPEATABLE: Final = ("tools/call", "resources/read", "prompts/get")

Status = Literal["pending", "ok", "error", "cancelled", "unanswered", "notification"]
# The instance, the server, the connection, who asked, and the request's id as JSON.
_Key = tuple[str, str, object, str, bytes]


class Message(Struct, frozen=True):
    data: bytes
    whole_size: int | None  # set if the trace has shortened it

    @property
    def size(self) -> int:
        return self.whole_size or len(self.data)

    def excerpt(self) -> Json:
        shown = excerpts.of_json(self.data)
        return shown | {"size": self.size, "is_cut": shown["is_cut"] or bool(self.whole_size)}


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
        self.dropped = 0  # lines that instances left out, since we read too slowly
        self._by_id: OrderedDict[int, Exchange] = OrderedDict()
        self._open: dict[_Key, Exchange] = {}  # the requests that have no answer
        self._ids = itertools.count(1)
        self._size = 0

    def add(self, instance: str, line: Json) -> None:
        self.version += 1
        self.dropped += line.get("dropped", 0)
        if not (body := as_object(line.get("message"))):
            return
        message = Message(codec.encode(body), line.get("size"))
        time, asker = codec.as_number(line["time"]) or 0, line["direction"]
        if "method" not in body:
            asker = "sent" if asker == "received" else "received"
        place = (instance, line["server"], line.get("connection"), asker)
        key = (*place, codec.encode(body.get("id")))
        if "method" in body:
            self._add_request(key, time, body, message)
        else:
            self._add_answer(key, time, body, message)
        while self._size > MAX_BYTES:
            self._forget(self._by_id.popitem(last=False)[1])

    def _add_request(self, key: _Key, time: float, body: Json, message: Message) -> None:
        params, method = as_object(body.get("params")), _label(body["method"])
        target = _label(params.get("name") or params.get("uri"))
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

    def pending(self, instance: str) -> Iterator[Exchange]:
        ours = (one for one in self._open.values() if one.instance == instance)
        return (one for one in ours if one.status == "pending")

    def give_up(self, exchange: Exchange) -> None:
        """No answer is expected any more. One that comes all the same is still paired."""
        exchange.status = "unanswered"
        self.version += 1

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
