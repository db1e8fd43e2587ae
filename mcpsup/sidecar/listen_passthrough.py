"""The part of a client's `subscriptions/listen` that only the server behind the endpoint knows."""

import contextlib
from collections.abc import AsyncIterator, Callable
from typing import Final

import trio

from mcpsup.protocol import capabilities
from mcpsup.protocol.codec import Json, as_object
from mcpsup.sidecar.inbound_request import InboundRequest
from mcpsup.supervision.caller import Client
from mcpsup.supervision.forwarded_listens import ForwardedListen
from mcpsup.supervision.messages import Listen

_ACKNOWLEDGEMENT_WAIT: Final = 10
_MAX_EARLY: Final = 100


class ListenPassthrough:
    """Has the server listened to, and keeps what comes until the client has been acknowledged."""

    def __init__(self, inbound: InboundRequest, tell: Callable[[str, Json], None]) -> None:
        self._inbound = inbound
        self._tell = tell
        self._early: list[tuple[str, Json]] | None = []
        self._acknowledged = trio.Event()
        self._ended = trio.Event()
        self.agreed: Json = {}

    @contextlib.asynccontextmanager
    async def open(self, client: Client, filters: Json) -> AsyncIterator[None]:
        if not filters or (server := client.endpoint) is None:
            yield
            return
        stated = capabilities.of_client(self._inbound.capabilities)
        listen = ForwardedListen(filters, stated, client.identity, self._take, self._on_end)
        (clients := self._inbound.view.gateway.clients).pass_on(
            server, Listen(client, listen, True)
        )
        try:
            with trio.move_on_after(_ACKNOWLEDGEMENT_WAIT):
                await self._acknowledged.wait()
            self.agreed = {name: one for name, one in self.agreed.items() if name in filters}
            if not self.agreed:  # or it would keep the server from going idle
                clients.pass_on(server, Listen(client, listen, False))
            yield
        finally:
            clients.pass_on(server, Listen(client, listen, False))

    async def relay(self) -> None:
        """Returns if the server ends what it has agreed to, so that the client listens anew."""
        early, self._early = self._early or [], None
        for method, params in early:
            self._tell(method, params)
        if not self.agreed:
            await trio.sleep_forever()
        await self._ended.wait()

    def _take(self, method: str, params: Json) -> None:
        if method == "notifications/subscriptions/acknowledged":
            if not self._acknowledged.is_set():
                self.agreed = as_object(params.get("notifications"))
                self._acknowledged.set()
        elif self._early is None:
            self._tell(method, params)
        elif len(self._early) < _MAX_EARLY:
            self._early.append((method, params))

    def _on_end(self) -> None:
        self._acknowledged.set()
        self._ended.set()
