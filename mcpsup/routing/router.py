"""Sending requests to actors, and finishing their outcomes."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING

import trio

from mcpsup.catalog.server_catalog import Entry
from mcpsup.errors import Closed, ServerError
from mcpsup.observe.events import CallEnded, CallStarted
from mcpsup.observe.streams import Broadcast
from mcpsup.protocol import methods
from mcpsup.protocol.codec import Json, as_scalar, plain
from mcpsup.routing import middleware, overridden_calls
from mcpsup.routing.actor_notifier import ActorNotifier
from mcpsup.routing.resolver import Resolver
from mcpsup.routing.unrouted_calls import UnroutedCalls
from mcpsup.supervision import call_failures
from mcpsup.supervision.dispatcher import Dispatcher
from mcpsup.supervision.messages import Submit
from mcpsup.supervision.reply import Outcome, Reply, Route
from mcpsup.supervision.request import IDEMPOTENCY_KEY, CallRequest

if TYPE_CHECKING:
    from mcpsup.routing.idempotency.keyed_calls import KeyedCalls


class Router:
    """Looks a request's name up in the table, and puts the request in that actor's mailbox.

    A caller that can wait uses `call`. One that cannot gives its `Reply` a callback, and uses
    `submit`, and when the reply is done `conclude` and `record`.
    """

    def __init__(self, dispatcher: Dispatcher, broadcast: Broadcast) -> None:
        context = dispatcher.context
        self._dispatcher = dispatcher
        self._table = dispatcher.table
        self._audit = dispatcher.audit
        self._rules = context.rules
        self.clients = ActorNotifier(dispatcher, self._in_order)
        self.add_spans: Callable[[CallRequest, Reply], None] | None = None  # to a `call`
        self._broadcast = broadcast
        self._resolver = Resolver(self._table, context.policy)
        self._before, self._after = middleware.by_method(self._table, context.cache)
        self._unrouted = UnroutedCalls(
            self._table, self._resolver, context.deadlines, self._forward
        )
        dispatcher.changes.listen(self._unrouted.on_change)

    async def run(self) -> None:
        """Keep the calls whose name is not known yet, until the supervisor closes."""
        await self._unrouted.run()

    async def call(self, request: CallRequest, reply: Reply | None = None) -> Json:
        await trio.lowlevel.checkpoint_if_cancelled()
        reply = reply or Reply()
        if self.add_spans is not None:
            self.add_spans(request, reply)
        self.submit(request, reply)
        return await self.result(request, reply)

    def submit(self, request: CallRequest, reply: Reply) -> None:
        """Requests reach an actor in the order made, and after any command given before them."""
        if self._broadcast.has_debug_readers:
            self.announce(request)
        if self._table.is_closed:
            reply.set(Closed())
        elif self._dispatcher.has_commands:
            self._dispatcher.after_commands(partial(self._unrouted.send, request, reply))
        # While any call is held, all go the same way, or this one could overtake it.
        elif self._unrouted.is_empty and (entry := self._resolver.find(request)):
            self._forward(request, reply, entry)
        else:
            self._unrouted.send(request, reply)

    def announce(self, request: CallRequest) -> None:
        """Put a call's start in the events, as `submit` does."""
        entry = self._resolver.find(request)
        self._broadcast.publish(
            CallStarted(
                server=entry.server if entry else request.server,
                call=request.id,
                client=request.client.name,
                method=request.method,
                target=request.target,
            )
        )

    async def result(self, request: CallRequest, reply: Reply) -> Json:
        """Wait for a submitted request. Returns plain values, or raises its failure."""
        try:
            await reply.wait()
            outcome = self.conclude(request, reply)
        finally:
            self.record(request, reply)
        if isinstance(outcome := _opened(outcome, reply), Exception):
            raise outcome
        return outcome

    def conclude(self, request: CallRequest, reply: Reply) -> Outcome:
        """What the caller gets of a reply that is done."""
        outcome = reply.outcome
        assert outcome is not None
        if reply.route is not None:
            for step in self._after.get(request.method, ()):
                outcome = step.after(request, reply.route, reply, outcome)
        return outcome

    def record(self, request: CallRequest, reply: Reply, *, is_late: bool = False) -> None:
        """Put a call that has ended in the statistics, the events and the audit log.

        A keyed call `is_late` if it has outlived its caller, with whom it was counted.
        """
        server = reply.route.server if reply.route else request.server
        verdict, duration = reply.verdict, trio.current_time() - request.created
        is_counted = not (request.is_probe or reply.shares_attempt or is_late)
        if is_counted and (actor := self._table.actors.get(server or "")):
            actor.stats.count(verdict, duration)
        if verdict != "ok" or self._broadcast.has_debug_readers or self._audit.is_on:
            event = CallEnded(
                server=server,
                client=request.client.name,
                method=request.method,
                target=request.target,
                outcome=verdict,
                duration=duration,
                attempts=reply.attempts,
                call=request.id,
            )
            self._broadcast.publish(event)
            is_secret = self._audit.is_on and self._may_hold_passwords(request, reply.route)
            self._audit.record(
                event, request.client.id, request.params, reply.outcome, is_secret=is_secret
            )

    def _may_hold_passwords(self, request: CallRequest, route: Route | None) -> bool:
        """Whether it is a call of one of `restoreTools`, or may have been meant as one."""
        if request.method != "tools/call":
            return False
        configs = self._table.configs
        if route is None or (config := configs.get(route.server)) is None:
            owners = [request.server or "", *self._table.catalog.possible_owners(request.target)]
            return any(configs[one].restore_tools for one in owners if one in configs)
        return self._rules.is_setup_tool(config, route.name)

    def _in_order(self, send: Callable[[], None]) -> None:
        """Call this by the way that calls take now, so that it keeps its place among them."""
        if self._dispatcher.has_commands:
            self._dispatcher.after_commands(partial(self._unrouted.pass_through, send))
        elif self._unrouted.is_empty:
            send()
        else:
            self._unrouted.pass_through(send)

    def _forward(self, request: CallRequest, reply: Reply, entry: Entry) -> None:
        actor, params = self._table.actors[entry.server], request.params
        if (kind := request.kind) is not None and entry.own != request.target:
            params = methods.with_subject(request.method, params, kind, entry.own)
        if (config := self._table.configs[entry.server]).tool_overrides:
            request, params = overridden_calls.apply(config, entry, request, params)
        route = Route(entry.server, entry.own, params)
        for step in self._before.get(request.method, ()):
            if isinstance(passed := step.before(request, route), dict):
                reply.note_route(route)
                reply.set(passed)
                return
            route = passed
        reply.note_route(route)
        self.clients.note_call(request, actor)
        if "_meta" in params and self._is_keyed(request):
            self._keyed_calls.submit(Submit(request, route, reply), actor)
        else:
            actor.send(Submit(request, route, reply))

    def _is_keyed(self, request: CallRequest) -> bool:
        has_key = as_scalar(request.params["_meta"].get(IDEMPOTENCY_KEY)) is not None
        is_ours = not self._dispatcher.context.policy.keeps_keys
        return has_key and is_ours and request.method == "tools/call"

    @cached_property
    def _keyed_calls(self) -> "KeyedCalls":
        from mcpsup.routing.idempotency.keyed_calls import KeyedCalls

        deadlines = self._dispatcher.context.deadlines
        return KeyedCalls(self._table, deadlines, partial(self.record, is_late=True))


def _opened(outcome: Outcome, reply: Reply) -> Outcome:
    """With the payload parsed, for a caller in Python."""
    try:
        if isinstance(outcome, ServerError):
            return ServerError(outcome.code, outcome.message, plain(outcome.data))
        return outcome if isinstance(outcome, Exception) else dict(plain(outcome))
    except ValueError as error:
        return call_failures.bad_reply(reply.route.server if reply.route else "", str(error))
