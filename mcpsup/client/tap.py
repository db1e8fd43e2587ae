"""What a connection tells a trace."""

from typing import Protocol

from mcpsup.client.exchange import Exchange
from mcpsup.protocol.codec import Json
from mcpsup.protocol.messages import Message


class Tap(Protocol):
    """`about` is the request that a message is, answers, or is known to concern."""

    def on_sent(self, message: Json, about: Exchange | None) -> None: ...

    def on_received(self, message: Message, about: Exchange | None) -> None:
        """It is called before anything in the message is mended."""

    def on_unanswered(self, exchange: Exchange, cause: str) -> None: ...

    def on_end(self, cause: str) -> None: ...
