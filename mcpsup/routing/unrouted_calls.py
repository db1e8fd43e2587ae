"""Holding the calls whose name may be about to appear."""

import itertools
from collections.abc import Callable, Sequence
from typing import Final

from msgspec import Struct, field

from mcpsup.catalog.server_catalog import Entry
from mcpsup.errors import Closed, Error
from mcpsup.routing.resolver import PendingRoute, Resolver
from mcpsup.supervision import call_failures
from mcpsup.supervision.actor import Actor, Changed
from mcpsup.supervision.call import Timeout
from mcpsup.supervision.deadlines import Deadlines
from mcpsup.supervision.lifecycle.events import Wake
from mcpsup.supervision.mailbox import Mailbox
from mcpsup.supervision.reply import Reply
from mcpsup.supervision.request import CallRequest
from mcpsup.supervision.table import ServerTable
from mcpsup.transports.base import internal_failure

MAX_HELD: Final = 4096


class _Held(Struct, eq=False):
    request: CallRequest
    reply: Reply
    routes: list[PendingRoute] = field(default_factory=list)
    candidates: Sequence[Actor | None] = ()  # any of which may bring its name; None for all
    timer: int = 0
    number: int = field(default_factory=itertools.count().__next__)


class _GivenUp(Struct, frozen=True):
    """It has been cancelled, or is overdue."""

    held: _Held


_Mail = _Held | _GivenUp | Changed | Callable[[], None]


class UnroutedCalls:
    """A task that keeps a call while a server that may own its name is starting or listing.

    It sends the call on when the name appears, and fails it when nothing is left to wait for.
    """

    def __init__(
        self,
        table: ServerTable,
        resolver: Resolver,
        deadlines: Deadlines,
        forward: Callable[[CallRequest, Reply, Entry], None],
    ) -> None:
        self._table = table
        self._resolver = resolver
        self._deadlines = deadlines
        self._forward = forward
        self._mailbox = Mailbox[_Mail]()
        self._held: set[_Held] = set()
        self._by_actor: dict[Actor | None, set[_Held]] = {}
        self._is_startup_timed = False

    @property
    def is_empty(self) -> bool:
        return not (self._held or self._mailbox.unhandled)

    def send(self, request: CallRequest, reply: Reply) -> None:
        if not self._mailbox.send(_Held(request, reply)):
            reply.set(Closed())

    def pass_through(self, send: Callable[[], None]) -> None:
        """Call this after the calls so far have been looked up."""
        self._mailbox.send(send)

    def on_change(self, actor: Actor | None) -> None:
        self._resolver.on_change(actor)
        if not self.is_empty or self._table.is_closed:
            self._mailbox.send(Changed(actor))

    async def run(self) -> None:
        while not (self._table.is_closed and self.is_empty):
            await self._mailbox.deliver(self._handle)
        self._mailbox.close()

    def _handle(self, mail: _Mail) -> None:
        match mail:
            case _Held():
                self._try(mail)
            case Changed(actor):
                concerned = (*self._by_actor.get(actor, ()), *self._by_actor.get(None, ()))
                waiting = self._held if actor is None else concerned
                for held in sorted(waiting, key=lambda one: one.number):
                    self._try(held)
            case _GivenUp(held) if held in self._held:
                self._release(held)
                actor = next((one for one in held.routes if one.is_open), held.routes[0]).actor
                held.reply.set(call_failures.did_not_run(actor.name, actor.why_not_ready()))
            case _ if callable(mail):
                mail()

    def _try(self, held: _Held) -> None:
        try:
            if (found := self._look_up(held)) is None:
                return
            self._release(held)
            if isinstance(found, Error):
                held.reply.set(found)
            else:
                self._forward(held.request, held.reply, found)
        except Exception as error:  # a bug, which must not reach the other calls
            self._release(held)
            held.reply.set(Error(str(internal_failure(error))))

    def _look_up(self, held: _Held) -> Entry | Error | None:
        """None if it is to wait."""
        if self._table.is_closed or held.reply.is_done:
            return Closed()
        if entry := self._resolver.find(held.request):
            return entry
        if held not in self._held and (routes := self._resolver.pending_routes(held.request)):
            if len(self._held) >= MAX_HELD:
                why = f"{MAX_HELD:,} calls already wait for servers to start."
                return call_failures.did_not_run(routes[0].actor.name, why, "overloaded")
            self._hold(held, routes)
        if any(route.is_open for route in held.routes):
            return None
        return self._resolver.last_resort(held.request)

    def _hold(self, held: _Held, routes: list[PendingRoute]) -> None:
        held.routes, held.candidates = routes, self._resolver.candidates(held.request) or [None]
        # What waits only because an awaited server may claim its name is free after `startupWait`.
        if self._table.is_starting and not self._is_startup_timed:
            self._is_startup_timed = True
            self._deadlines.add(self._table.startup.deadline, self._mailbox.send, Changed(None))
        self._held.add(held)
        for actor in held.candidates:
            self._by_actor.setdefault(actor, set()).add(held)
        if len(routes) == 1:
            routes[0].actor.send(Wake(list_only=True))
        configs = [self._table.configs[route.actor.name] for route in routes]
        longest = max(min(config.timeout, config.max_timeout) for config in configs)
        deadline = Timeout.of(held.request, longest, longest).deadline
        held.timer = self._deadlines.add(deadline, self._mailbox.send, _GivenUp(held))
        held.reply.claim(lambda _: self._mailbox.send(_GivenUp(held)))

    def _release(self, held: _Held) -> None:
        if held in self._held:
            self._held.remove(held)
            self._deadlines.discard(held.timer)
            for actor in held.candidates:
                self._by_actor[actor].remove(held)
                if not self._by_actor[actor]:
                    del self._by_actor[actor]
