"""A trace as people read it: one line for each message, and each answer with its request's time."""

import datetime
from collections.abc import Callable, Iterator
from typing import Final

import click
from msgspec import Struct

from mcpsup.cli import trace_summaries as summaries
from mcpsup.control.trace_client import Traced
from mcpsup.protocol import codec
from mcpsup.protocol.codec import Json, as_object
from mcpsup.text import count, printable, shorten

_SLOW: Final = 1  # seconds, after which a health check is shown after all
_MAX_REMEMBERED: Final = 10_000
_LEAST_BODY: Final = 40  # characters, however narrow the terminal
_LONGEST_TITLE: Final = 250
_LONGEST: Final = 1000
_ARROWS: Final = {"sent": "->", "received": "<-"}
_OPPOSITE: Final = {"sent": "received", "received": "sent"}
_LISTEN: Final = "subscriptions/listen"  # which is open for as long as its connection

_Key = tuple[int, str, str]  # a request's connection, direction and id


class _Request(Struct):
    server: str
    time: float
    method: str
    subject: str  # its tool, prompt or URI; or else its method
    call: int | None = None
    is_hidden: bool = False
    is_cancelled: bool = False


class _Row(Struct, frozen=True):
    about: Json  # a trace line or a note, for its time, server and connection
    mark: str
    title: str
    body: str = ""
    colour: str | None = None


class TraceView:
    """Turns trace lines and notes into text. It remembers the requests that are open."""

    def __init__(
        self, *, width: Callable[[], int], encoding: str, has_colours: bool, shows_pings: bool
    ) -> None:
        self._width = width
        self._encoding = encoding
        self._has_colours = has_colours
        self._shows_pings = shows_pings
        self._open: dict[_Key, _Request] = {}
        self._own: dict[int, set[str]] = {}  # what mcpsup itself has asked, by connection
        self._cut_off: dict[int, None] = {}  # the ids of calls
        self._first_connections: dict[str, int] = {}
        self._name_width = 0

    def show(self, batch: list[Traced]) -> bytes:
        rows = (
            self._of_line(one) if isinstance(one, bytes) else self._of_note(one) for one in batch
        )
        return self._text([row for some in rows for row in some])

    def unanswered(self) -> bytes:
        """For the end of the trace."""
        now = datetime.datetime.now().timestamp()
        keys = [key for key, one in self._open.items() if not one.is_hidden]
        return self._text(list(self._give_up(keys, now, "still had no answer")))

    def _of_line(self, data: bytes) -> Iterator[_Row]:
        line = as_object(codec.read(data, mend_halves=True)[0])
        line["time"] = codec.as_number(line["time"])
        if lost := line.get("dropped"):
            self._open.clear()  # their answers may be among those
            yield _Row(
                line, "!!", f"{count(lost, 'message')} lost", "the reader fell behind", "red"
            )
        if line.get("preamble"):
            return
        message = as_object(line["message"])
        if "method" not in message:
            yield from self._of_answer(line, message)
        elif "id" in message:
            yield from self._of_request(line, message)
        else:
            yield self._of_notification(line, message)

    def _of_request(self, line: Json, message: Json) -> Iterator[_Row]:
        method, (subject, body) = message["method"], summaries.request(message, line.get("size"))
        request = _Request(
            line["server"], line["time"], method, subject or method, line.get("call")
        )
        request.is_hidden = not self._shows_pings and self._is_health_check(line, message, subject)
        self._remember(_key(line, line["direction"], message["id"]), request)
        if not request.is_hidden:
            again = "(again)" if request.call in self._cut_off else ""
            title = " ".join(filter(None, [f"#{message['id']}", method, subject, again]))
            yield _Row(line, _ARROWS[line["direction"]], title, body, "cyan")

    def _is_health_check(self, line: Json, message: Json, subject: str) -> bool:
        """A ping, or a probe in another form: mcpsup's own request, when it is repeated."""
        method = message["method"]
        if "call" in line or line["direction"] == "received":
            return method == "ping" and "call" not in line
        if method == "ping" or (method == "server/discover" and message["id"] not in (1, 2)):
            return True
        is_whole = method.endswith("/list") and "cursor" not in as_object(message.get("params"))
        own, asked = self._own.setdefault(line["connection"], set()), f"{method} {subject}"
        is_repeated = asked in own
        if is_whole or method == "tools/call":
            own.add(asked)
        return is_repeated and (is_whole or method == "tools/call")

    def _of_answer(self, line: Json, message: Json) -> Iterator[_Row]:
        id, direction = message.get("id"), line["direction"]
        request = self._open.pop(_key(line, _OPPOSITE[direction], id), None)
        outcome, body = summaries.answer(message, line.get("size"))
        is_error = "error" in outcome
        if request is None:
            title = f"#{id} {outcome} (its request was not seen)"
        else:
            took = line["time"] - request.time
            # Many servers refuse a ping, which shows that they are well.
            is_trouble = took > _SLOW or (is_error and request.method != "ping")
            if request.is_hidden and not is_trouble:
                return
            late = ", though cancelled" if request.is_cancelled else ""
            title = f"#{id} {request.subject}: {outcome} in {summaries.duration(took)}{late}"
        yield _Row(line, _ARROWS[direction], title, body, "red" if is_error else "green")

    def _of_notification(self, line: Json, message: Json) -> _Row:
        method, direction = message["method"], line["direction"]
        params, arrow = as_object(message.get("params")), _ARROWS[direction]
        if method == "notifications/progress":
            id = params.get("progressToken")
            if request := self._open.get(_key(line, _OPPOSITE[direction], id)):
                return _Row(line, arrow, f"#{id} {request.subject}:", summaries.progress(params))
        elif method == "notifications/cancelled":
            if request := self._open.get(_key(line, direction, id := params.get("requestId"))):
                request.is_cancelled = True
                took = summaries.duration(line["time"] - request.time)
                title = f"#{id} {request.subject}: cancelled after {took}"
                return _Row(line, arrow, title, str(params.get("reason", "")), "yellow")
        elif method.endswith("/list_changed"):
            self._own.pop(line["connection"], None)  # the listing that follows is news
        return _Row(line, arrow, method, summaries.notification(message, line.get("size")))

    def _of_note(self, note: Json) -> Iterator[_Row]:
        match note["event"]:
            case "open":
                began, method = note["time"] - note["age"], note["method"]
                request = _Request(note["server"], began, method, note["tool"] or method)
                request.is_hidden = method in ("ping", "server/discover", _LISTEN)
                self._remember(_key(note, "sent", note["id"]), request)
                if not request.is_hidden:
                    title = f"#{note['id']} {method} {note['tool']}".rstrip()
                    age = summaries.duration(note["age"])
                    yield _Row(note, "->", title, f"(sent {age} before this trace)", "cyan")
            case "unanswered":
                keys = [_key(note, "sent", note["id"])]
                yield from self._give_up(keys, note["time"], "got no answer", note["cause"])
            case "ended":
                self._own.pop(note["connection"], None)
                yield _Row(note, "!!", "the connection ended:", note["cause"], "yellow")
                keys = [key for key in self._open if key[0] == note["connection"]]
                yield from self._give_up(keys, note["time"], "got no answer")

    def _give_up(self, keys: list[_Key], now: float, what: str, cause: str = "") -> Iterator[_Row]:
        for key in keys:
            request = self._open.pop(key, None)
            if request is None or request.is_cancelled or (request.method == _LISTEN and not cause):
                continue
            if request.call is not None:
                self._cut_off[request.call] = None
                if len(self._cut_off) > _MAX_REMEMBERED:
                    del self._cut_off[next(iter(self._cut_off))]
            about = {"time": now, "server": request.server, "connection": key[0]}
            took = summaries.duration(now - request.time)
            yield _Row(about, "!!", f"#{key[2]} {request.subject}: {what} in {took}", cause, "red")

    def _remember(self, key: _Key, request: _Request) -> None:
        self._open[key] = request
        if len(self._open) > _MAX_REMEMBERED:
            del self._open[next(iter(self._open))]

    def _text(self, rows: list[_Row]) -> bytes:
        width = self._width()
        text = "".join(self._format(row, width) + "\n" for row in rows)
        return text.encode(self._encoding, "backslashreplace")

    def _format(self, row: _Row, width: int) -> str:
        server, connection = row.about["server"], row.about["connection"]
        is_first = self._first_connections.setdefault(server, connection) == connection
        name = shorten(printable(server), 40) + ("" if is_first else f"/{connection}")
        self._name_width = max(self._name_width, len(name))
        when = datetime.datetime.fromtimestamp(row.about["time"]).strftime("%H:%M:%S.%f")[:-3]
        name = name.ljust(self._name_width)
        title = f"{row.mark} {shorten(printable(row.title[:_LONGEST]), _LONGEST_TITLE)}"
        room = max(_LEAST_BODY, width - len(f"{when} {name} {title} "))
        body = printable(row.body[:_LONGEST])
        body = body if row.mark == "!!" else shorten(body, room)  # a cause is worth a second line
        if self._has_colours:
            when, title = click.style(when, dim=True), click.style(title, fg=row.colour)
        return f"{when} {name} {title} {body}".rstrip()


def _key(line: Json, direction: str, id: object) -> _Key:
    """Some servers send a number back as text."""
    return line["connection"], direction, shorten(str(id), 40)
