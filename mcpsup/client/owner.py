"""What a connection asks of whoever holds it, and tells them."""

from typing import Protocol

from mcpsup.client.exchange import Exchange
from mcpsup.protocol.codec import Json
from mcpsup.transports.base import Stream


class Owner(Protocol):
    """`about` is the request that something is known to concern."""

    async def answer(self, method: str, params: Json, about: Exchange | None) -> Json:
        """Answer a server's question, or refuse it with a ServerError."""

    def on_notification(self, method: str, params: Json, about: Exchange | None) -> None: ...

    async def relist_tools(self) -> None:
        """Read the list of tools again."""

    def on_output(self, stream: Stream, line: str) -> None: ...

    def on_drained(self) -> None: ...

    def on_late_answer(self, id: int, *, is_result: bool) -> None:
        """The server has answered a request that was given up."""

    def warn(self, message: str) -> None: ...
