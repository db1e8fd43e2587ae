"""One request to a server, from sending it to its answer."""

from collections.abc import Callable
from typing import Any, Protocol

import attrs

from mcpsup.errors import ServerError
from mcpsup.protocol.codec import Json
from mcpsup.transports.base import Transport, Unanswered


class BadReply(Unanswered):
    """The server answered, but the answer is too large or unusable."""

    def __init__(self, reason: str) -> None:
        super().__init__("bad_reply", reason)


def ignore(exchange: "Exchange") -> None:
    """For a request whose answer does not matter."""


@attrs.define(eq=False)
class Exchange:
    """One request with its answer. `on_done` is called when `result` or `error` has been set."""

    method: str
    params: Json
    on_done: Callable[["Exchange"], None]
    on_progress: Callable[[Json], object] | None = None
    # What the caller can be asked, for a server that takes this with each request.
    capabilities: Json | None = None
    log_level: str | None = None
    # The caller takes an `input_required` result as it is, and sends the next round itself.
    relays_input: bool = False
    caller: Any = None

    id: int = 0
    receipt: int = 0
    sent_at: float = 0
    rounds: int = 0
    result: Json = attrs.Factory(dict)
    error: ServerError | Unanswered | None = None
    is_done: bool = False

    def finish(self) -> None:
        self.is_done = True
        self.on_done(self)

    def fail(self, error: ServerError | Unanswered) -> None:
        self.error = error
        self.finish()

    def unwrap(self) -> Json:
        if self.error is not None:
            raise self.error
        return self.result


class Sender(Protocol):
    """The sending side of a connection, as the parts that it is made of see it."""

    transport: Transport
    modern: bool

    def start(self, exchange: Exchange) -> None: ...

    def notify(self, method: str, params: Json | None = None) -> None: ...
