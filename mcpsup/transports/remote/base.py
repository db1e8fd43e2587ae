"""What the three remote transports share: receipts, delivery and the way they end."""

import abc
import itertools
from typing import Final

import attrs
import trio

from mcpsup.protocol import codec, messages, revisions
from mcpsup.protocol.codec import Json, as_object
from mcpsup.protocol.messages import Malformed, RequestId, Response
from mcpsup.transports.base import Failure, Receiver, UrlType
from mcpsup.transports.remote.endpoint import Delivery, Endpoint

STOPPED: Final = Failure(cause="the connection was closed")

# Anything else that has a method may have effects, also if we do not know that method.
_WITHOUT_EFFECTS: Final = frozenset(
    {
        *("initialize", "server/discover", "ping", "logging/setLevel", "completion/complete"),
        *(kind.method for kind in revisions.KINDS),
        *("resources/subscribe", "resources/unsubscribe", "subscriptions/listen"),
        *(f"notifications/{name}" for name in ("initialized", "cancelled", "roots/list_changed")),
    }
)


@attrs.define(eq=False)
class OutboundMessage:
    """One outgoing message."""

    receipt: int
    message: Json
    body: bytes
    delivery: Delivery
    scope: trio.CancelScope = attrs.Factory(trio.CancelScope)
    answered: bool = False

    @property
    def method(self) -> str:
        return str(self.message.get("method", ""))

    @property
    def meta(self) -> Json:
        return as_object(as_object(self.message.get("params")).get("_meta"))

    @property
    def id(self) -> RequestId | None:
        """Its id, if it is a request."""
        return messages.as_id(self.message.get("id")) if self.method else None


class RemoteTransport(abc.ABC):
    type: UrlType
    pid = marker = None
    stray_stdout = ()

    def __init__(self, endpoint: Endpoint, receiver: Receiver) -> None:
        self._endpoint = endpoint
        self._receiver = receiver
        self._receipts = itertools.count(1)
        # Those that are being sent, and those that the end of the connection has left unsent.
        self._parcels: dict[int, OutboundMessage] = {}
        self._failure: Failure | None = None
        self._ending = trio.Event()

    @property
    def backlog(self) -> int:
        return 0

    @property
    def tokens(self) -> tuple[str, ...]:
        source = self._endpoint.tokens
        return tuple(filter(None, source.secrets)) if source else ()

    def redact(self, text: str) -> str:
        return self._endpoint.redact(text)

    def send(self, message: Json) -> int:
        is_call = "method" in message and message["method"] not in _WITHOUT_EFFECTS
        delivery = Delivery(self._receiver.on_life, is_call=is_call)
        outbound = OutboundMessage(next(self._receipts), message, codec.encode(message), delivery)
        self._parcels[outbound.receipt] = outbound
        if not self._ending.is_set():
            self._dispatch(outbound)
        return outbound.receipt

    def was_read(self, receipt: int) -> bool:
        return receipt not in self._parcels or self._parcels[receipt].delivery.accepted

    def withdraw(self, receipt: int) -> bool:
        outbound = self._parcels.pop(receipt, None)
        if outbound is None:
            return False
        outbound.scope.cancel()
        return not outbound.delivery.accepted

    def take_back(self, receipt: int) -> bool:
        return not self.was_read(receipt) and self.withdraw(receipt)

    @property
    def has_session(self) -> bool:
        return True

    def accept_tools(self, tools: dict[str, Json]) -> dict[str, Json]:
        return tools

    async def memory(self) -> int:
        return 0

    def stop(self, *, gently: bool) -> None:
        self.end(STOPPED)

    @abc.abstractmethod
    async def run(self) -> Failure: ...

    @abc.abstractmethod
    def _dispatch(self, outbound: OutboundMessage) -> None:
        """Have the message sent, without waiting."""

    def end(self, failure: Failure) -> None:
        """Send nothing more, and have `run` return the first failure that was given."""
        self._failure = self._failure or failure
        self._ending.set()

    def _deliver(self, data: bytes, outbound: OutboundMessage | None = None) -> None:
        """Pass on what came, perhaps in answer to a message of ours."""
        parsed = messages.parse(data, from_server=True)
        related = outbound.id if outbound else None
        for message in parsed if isinstance(parsed, list) else [parsed]:
            if (
                outbound
                and isinstance(message, Response | Malformed)
                and getattr(message, "is_response", True)
            ):
                # On a request's own stream, an error without an id can only be for that request.
                message.id = related if message.id is None else message.id
                if str(message.id) == str(related):
                    outbound.answered = True
                    self._on_answer(outbound, message)
                else:
                    self._on_loose_answer(str(message.id))
            elif isinstance(message, Response | Malformed):
                self._on_loose_answer(str(message.id))
            self._receiver.on_message(message, related)

    def _on_loose_answer(self, id: str) -> None:  # noqa: B027
        """An answer has come on a stream that is not its request's own."""

    def _on_answer(self, outbound: OutboundMessage, answer: Response | Malformed) -> None:  # noqa: B027
        """A chance to look at an answer before the connection does."""
