"""One request to a server, from sending it to its answer."""

from collections.abc import Callable
from typing import Any

import attrs

from mcpsup.errors import ServerError
from mcpsup.protocol.codec import Json


class BadReply(Exception):
    """The server answered, but the answer is too large or unusable."""


@attrs.define(eq=False)
class Exchange:
    method: str
    params: Json
    on_done: Callable[["Exchange"], None]
    on_progress: Callable[[Json], None] | None = None
    # What the caller can be asked, for a server that takes this with each request.
    capabilities: Json = attrs.Factory(dict)
    # The caller takes an `input_required` result as it is, and sends the next round itself.
    relays_input: bool = False
    caller: Any = None

    id: int = 0
    receipt: int = 0
    rounds: int = 0
    result: Json = attrs.Factory(dict)
    error: ServerError | BadReply | None = None

    def unwrap(self) -> Json:
        if self.error is not None:
            raise self.error
        return self.result
