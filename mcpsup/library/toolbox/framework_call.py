"""What an adapter tells a toolbox about a call that an agent framework makes."""

from collections.abc import Callable

from msgspec import Struct

from mcpsup.protocol.codec import Json
from mcpsup.routing.idempotency.digests import digest


class FrameworkCall(Struct, frozen=True, kw_only=True):
    """The call's identity, and what the framework's exceptions mean when `approve` raises them.

    Models reuse ids such as `call_0`, so an id alone says nothing. `turn` names the model's
    response that holds the call: it is unique across runs, and the same when a run is resumed.
    """

    turn: str | None = None
    id: str | None = None
    interrupts: tuple[type[Exception], ...] = ()  # these go on to the framework
    granted: tuple[type[Exception], ...] = ()  # these ask for what a person has already approved
    on_approved: Callable[[], None] | None = None  # called on the supervisor's thread

    def key(self, tool: str, arguments: Json) -> str | None:
        """Its idempotency key. Another tool or other arguments make another call, not an error."""
        if not (self.turn and self.id):
            return None
        return digest([self.turn, self.id, tool, arguments]).hex()
