"""One request to a server, from sending it to its answer."""

import math
from collections.abc import Callable
from typing import Any, Protocol

from msgspec import Struct, field

from mcpsup.client.server_task import ServerTask
from mcpsup.errors import ServerError
from mcpsup.protocol.codec import Json
from mcpsup.protocol.repair import Note
from mcpsup.transports.base import Transport, Unanswered


class BadReply(Unanswered):
    """The server answered, but the answer is too large or unusable."""

    def __init__(self, reason: str) -> None:
        super().__init__("bad_reply", reason)


def ignore(exchange: "Exchange") -> None:
    """For a request whose answer does not matter."""


class Exchange(Struct, eq=False):
    """One request with its answer. `on_done` is called when `result` or `error` has been set."""

    method: str
    params: Json
    on_done: Callable[["Exchange"], None]
    on_progress: Callable[["Exchange", Json], object] | None = None
    # The caller's, for a server that takes them with each request.
    capabilities: Json | None = None
    identity: Json | None = None
    log_level: str | None = None
    # The caller takes an `input_required` result as it is, and sends the next round itself.
    relays_input: bool = False
    relays_any_type: bool = False  # likewise a result of a type that mcpsup does not know
    # If the server makes a task of the request, this is called whenever there is news of it.
    on_task: Callable[["Exchange"], None] | None = None
    asks_for_task: bool = False  # its `task` parameter is that of the legacy form
    offers_tasks: bool = False  # to a server that insists, though the caller has none
    longest_pause: float = math.inf  # between two polls of the task
    on_notification: Callable[[str, Json], None] | None = None  # takes all that a listen brings
    caller: Any = None

    id: int = 0
    receipt: int = 0
    sent_at: float = 0
    rounds: int = 0  # how often the server has answered without ending it
    task: ServerTask | None = None
    poll: "Exchange | None" = None  # the latest request by which its task is followed
    is_unconfirmed: bool = False  # its task is from an earlier connection, and not found yet
    is_given_up: bool = False  # its error is our refusal of a question, and not the server's
    has_relisted: bool = False
    result: Json = field(default_factory=dict)
    error: ServerError | Unanswered | None = None
    is_done: bool = False

    def finish(self) -> None:
        self.is_done = True
        self.on_done(self)

    def fail(self, error: ServerError | Unanswered) -> None:
        self.error = error
        self.finish()

    def report_task(self) -> None:
        if self.on_task is not None:
            self.on_task(self)

    def unwrap(self) -> Json:
        if self.error is not None:
            raise self.error
        return self.result


class Sender(Protocol):
    """The sending side of a connection, as the parts that it is made of see it."""

    transport: Transport
    modern: bool
    note_mended: Note

    def start(self, exchange: Exchange) -> None: ...

    async def run(self, exchange: Exchange) -> Json: ...

    def send(self, message: Json, about: Exchange | None = None) -> None: ...

    def notify(self, method: str, params: Json | None = None) -> None: ...
