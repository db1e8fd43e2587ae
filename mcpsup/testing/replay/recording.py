"""One server's part of a recording: what it said of itself, its lists, and its calls."""

from pathlib import Path
from typing import Any, Final

from msgspec import Struct, field

from mcpsup.errors import ConfigError
from mcpsup.protocol import codec, messages, methods
from mcpsup.protocol.codec import Json, as_object
from mcpsup.protocol.messages import Notification, Request, RequestId, Response
from mcpsup.protocol.revisions import KINDS, MODERN, TOOLS, Kind
from mcpsup.testing.replay.calls import Call, CallReader
from mcpsup.testing.replay.lines import HOW_TO_RECORD, Line, read_lines
from mcpsup.text import count, quoted, suggestion

_HANDSHAKES: Final = ("initialize", "server/discover")
# These set up a session, so a replay answers them by itself.
_NOT_CALLS: Final = (
    "ping",
    "logging/setLevel",
    "resources/subscribe",
    "resources/unsubscribe",
    "subscriptions/listen",
)
_NOT_REPLAYED: Final = (
    "notifications/cancelled",
    "notifications/subscriptions/acknowledged",
    "notifications/tasks",
    "notifications/tasks/status",
)
_MAX_NAMED: Final = 50  # servers, in a message


class Recording(Struct, frozen=True):
    """All that is needed to be one recorded server."""

    path: Path
    modern: bool
    handshake: Json  # the result of `initialize` or `server/discover`
    lists: dict[Kind, list[Any]]  # before the first call
    calls: list[Call]
    gaps: list[int]  # the lines before which others were lost
    flaws: list[str]  # sentences about what the trace has lost


class _Listing(Struct):
    """One reading of a list, from its first page on."""

    causes: list[Call | None]  # the calls that may have changed it; None stands for the start
    is_announced: bool
    items: list[Any] = field(default_factory=list)


def load(path: Path, server: str | None, how_to_choose: str) -> Recording:
    """Raises ConfigError if the file cannot be used, or does not settle which server is meant."""
    readers: dict[str, _ServerReader] = {}
    gaps: list[Line] = []
    parts = 0
    for line in read_lines(path):
        parts += line.is_first
        if line.dropped:
            gaps.append(line)
        if line.message is not None:
            if line.server not in readers:
                readers[line.server] = _ServerReader()
            if line.server == (next(iter(readers)) if server is None else server):
                readers[line.server].take(line, parts)
    name = _choose(path, list(readers), server, how_to_choose)
    flaws = []
    if gaps:
        lost = count(sum(line.dropped for line in gaps), "line")
        flaws.append(f"The trace lost {lost}, first before line {gaps[0].number}.")
    return readers[name].finish(path, name, [line.number for line in gaps], flaws)


def _choose(path: Path, names: list[str], wanted: str | None, how: str) -> str:
    if not names:
        raise ConfigError(f"{path}: the recording holds no messages. {HOW_TO_RECORD}")
    if wanted in names or (wanted is None and len(names) == 1):
        return names[0] if wanted is None else wanted
    listed = ", ".join(map(quoted, names[:_MAX_NAMED])) + ", …" * (len(names) > _MAX_NAMED)
    if wanted is None:
        raise ConfigError(f"{path}: has {len(names)} servers: {listed}. Choose one with {how}.")
    hint = suggestion(wanted, names) if len(names) > 1 else ""
    raise ConfigError(f"{path}: has no server {quoted(wanted)}, only {listed}.{hint}")


class _ServerReader:
    """Takes one server's lines in their order. It keeps the handshake and the lists itself."""

    def __init__(self) -> None:
        self._calls = CallReader()
        self._part = 0
        self._open: dict[tuple[int | None, RequestId | None], Request] = {}
        self._handshake: Json | None = None
        self._modern = False
        self._is_modern: dict[int | None, bool] = {}  # by connection
        self._announced: dict[Kind, list[Call | None]] = {kind: [] for kind in KINDS}
        self._paging: dict[tuple[int | None, Kind], _Listing] = {}
        self._listings: list[tuple[Kind, _Listing]] = []
        self._cut: list[int] = []  # line numbers

    def take(self, line: Line, part: int) -> None:
        if part != self._part:
            self._part = part
            self._open.clear()
            self._calls.forget_ids()
        if line.is_cut:
            self._cut.append(line.number)
        match line.message, line.is_sent:
            case Request() as request, True:
                self._on_request(line, request)
            case Request() as request, False:
                self._calls.on_question(line, request)
            case Response() as response, True:
                self._calls.on_answer(line, response)
            case Response() as response, False:
                self._on_response(line, response)
            case Notification(method="notifications/cancelled") as notification, True:
                self._calls.on_cancelled(line, notification.params)
            case Notification() as notification, False:
                self._on_notification(line, notification)

    def finish(self, path: Path, name: str, gaps: list[int], flaws: list[str]) -> Recording:
        if self._cut:
            cut = count(len(self._cut), "message")
            flaws = [*flaws, f"The trace cut {cut} short, first at line {self._cut[0]}."]
        self._calls.finish(max(gaps, default=0))
        lists = self._place_lists()
        has_tools = as_object((self._handshake or {}).get("capabilities")).get("tools") is not None
        if self._handshake is None or (has_tools and TOOLS not in lists):
            lack = "handshake" if self._handshake is None else "list of tools"
            cause = " ".join(flaws) or "The output of `trace --json` lacks that."
            raise ConfigError(
                f"{path}: has no {lack} for the server {quoted(name)}. {cause} {HOW_TO_RECORD}"
            )
        return Recording(path, self._modern, self._handshake, lists, self._calls.calls, gaps, flaws)

    def _on_request(self, line: Line, request: Request) -> None:
        self._open.pop((line.connection, request.id), None)
        kind = methods.lookup(request.method).lists
        if kind is not None and "cursor" not in request.params:
            # What is announced from now on is news to the next listing.
            causes, self._announced[kind] = self._announced[kind], []
            listing = _Listing(causes or [self._calls.cause(line)], is_announced=bool(causes))
            self._paging[line.connection, kind] = listing
        if kind is not None or request.method in _HANDSHAKES:
            self._open[line.connection, request.id] = request
        elif request.method not in _NOT_CALLS and not line.is_cut:
            self._calls.on_request(line, request)

    def _on_response(self, line: Line, response: Response) -> None:
        if (request := self._open.pop((line.connection, response.id), None)) is None:
            self._calls.on_response(line, response)
        elif (kind := methods.lookup(request.method).lists) is not None:
            self._on_page(line, kind, request, response)
        elif response.error is None and not line.is_cut:
            self._on_handshake(line, request, as_object(codec.plain(response.result, exact=True)))

    def _on_handshake(self, line: Line, request: Request, result: Json) -> None:
        modern = request.method == "server/discover"
        if modern and MODERN not in codec.as_list(result.get("supportedVersions", [MODERN])):
            return
        self._is_modern[line.connection] = modern
        # A server of both eras may be asked in both, and the second answer decides.
        if self._handshake is None or not self._listings:
            self._handshake, self._modern = result, modern

    def _on_page(self, line: Line, kind: Kind, request: Request, response: Response) -> None:
        listing = self._paging.pop((line.connection, kind), None)
        # A server of both eras may list other things in the other one.
        is_other_era = self._is_modern.get(line.connection, self._modern) != self._modern
        if listing is None or line.is_cut or is_other_era:
            return
        page, error = as_object(response.result), response.error
        # Some servers mean the end by an empty cursor, and refuse it or begin again.
        may_have_ended = request.params.get("cursor") == ""
        if error is not None and not (may_have_ended or error.code == messages.METHOD_NOT_FOUND):
            return
        listing.items += codec.as_list(codec.plain(page.get(kind.field), exact=True))
        cursor = codec.plain(page.get("nextCursor"))
        if cursor:
            self._paging[line.connection, kind] = listing
        else:
            self._listings.append((kind, listing))
            if cursor == "":
                self._paging[line.connection, kind] = listing

    def _on_notification(self, line: Line, notification: Notification) -> None:
        if changed := [kind for kind in KINDS if kind.changed == notification.method]:
            for kind in changed:
                self._announced[kind].append(self._calls.cause(line))
        elif notification.method not in _NOT_REPLAYED and not line.is_cut:
            self._calls.on_notification(line, notification)

    def _place_lists(self) -> dict[Kind, list[Any]]:
        """Give each later list to the calls that brought it about, and return the first ones."""
        played: dict[Call | None, Call | None] = {None: None}  # the latest that is replayed
        latest = None
        for call in self._calls.calls:
            played[call] = latest = latest if call.is_spare else call
        first: dict[Kind, list[Any]] = {}
        current: dict[Kind, list[Any]] = {}
        for kind, listing in self._listings:
            first.setdefault(kind, listing.items)
            if listing.is_announced or listing.items != current.get(kind, listing.items):
                for cause in map(played.__getitem__, listing.causes):
                    if cause is None:
                        first[kind] = listing.items
                    else:
                        cause.lists = tuple((dict(cause.lists) | {kind: listing.items}).items())
            current[kind] = listing.items
        return first
