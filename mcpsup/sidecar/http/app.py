"""What all the connections of one listening sidecar share."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Final

import attrs
import trio

from mcpsup.nurseries import open_plain_nursery
from mcpsup.routing.gateway import Gateway
from mcpsup.sidecar.client_view import View
from mcpsup.sidecar.http.body_budget import BodyBudget
from mcpsup.sidecar.http.guard import AccessGuard
from mcpsup.sidecar.http.outbox import Outbox
from mcpsup.sidecar.http.presence import Presence
from mcpsup.sidecar.http.sessions import HttpSessionStore
from mcpsup.sidecar.http.timeouts import Timeouts
from mcpsup.sidecar.http.unsent_budget import UnsentBudget
from mcpsup.sidecar.session import Session
from mcpsup.supervision.caller import Client

# Most answers come within this time, and are spared the task that watches for a disconnect.
_QUICK: Final = 0.02
# A call that takes longer gets a stream at once, if its client could resume that.
_SLOW: Final = 0.05


@attrs.frozen
class SseSession:
    """A client of the HTTP+SSE transport, for its POSTs to find."""

    client: Client
    session: Session
    outbox: Outbox
    presence: Presence


@attrs.define
class HttpApp:
    """The state that routes serve from: the gateway, the access rules and the open sessions."""

    gateway: Gateway
    main: View
    guard: AccessGuard
    sessions: HttpSessionStore
    nursery: trio.Nursery  # for calls, which may outlive the connection that brought them
    draining: trio.Event = attrs.Factory(trio.Event)
    body_budget: BodyBudget = attrs.Factory(BodyBudget)
    unsent_budget: UnsentBudget = attrs.Factory(UnsentBudget)
    views: dict[str, View] = attrs.Factory(dict)
    sse_sessions: dict[str, SseSession] = attrs.Factory(dict)
    quick_answers: Timeouts = attrs.Factory(lambda app: Timeouts(_QUICK, app.nursery), True)
    slow_answers: Timeouts = attrs.Factory(lambda app: Timeouts(_SLOW, app.nursery), True)
    unlisted_servers: set[str] = attrs.Factory(set)  # stateful ones that the log has warned of

    def view(self, server: str) -> View:
        return self.views.setdefault(server, View(self.gateway, server))

    @contextlib.asynccontextmanager
    async def ending_on_drain(
        self, session: Session, outbox: Outbox, *beside: Callable[[], Awaitable[None]]
    ) -> AsyncIterator[None]:
        """A stream that would stay open for ever ends once its session's calls are answered.

        The tasks in `beside` run for as long as the stream.
        """

        async def end() -> None:
            await self.draining.wait()
            session.end_listens()
            await session.drained()
            outbox.end()

        async with open_plain_nursery() as nursery:
            for task in (end, *beside):
                nursery.start_soon(task)
            yield
            nursery.cancel_scope.cancel()
