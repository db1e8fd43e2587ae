"""Putting a call into the form that one connection's server takes."""

from collections.abc import Callable
from typing import Final

from mcpsup.client.connection import Connection
from mcpsup.client.exchange import Exchange
from mcpsup.protocol import capabilities, revisions
from mcpsup.protocol.codec import Json
from mcpsup.supervision.call import Call
from mcpsup.supervision.client_registry import ClientRegistry
from mcpsup.supervision.messages import Answered, Post, Progressed, TaskChanged
from mcpsup.supervision.send_rules import SendRules

# A legacy client expects logs without asking, and a modern server sends them only if asked.
_UNASKED_LEVEL: Final = "info"


class Exchanges:
    """Makes the exchanges of one queue, and posts what happens to them to the actor's mailbox."""

    def __init__(self, server: str, clients: ClientRegistry, rules: SendRules, post: Post) -> None:
        self._server = server
        self._clients = clients
        self._rules = rules
        self._post = post

    def new(self, call: Call, connection: Connection) -> Exchange:
        request, client = call.request, call.request.client
        if request.is_probe:
            return Exchange(connection.probe_method, {}, self._post_answer, caller=call)
        exchange = Exchange(
            request.method,
            call.route.params,
            self._post_answer,
            self._progress_callback(call),
            log_level=request.log_level or client.log_level(self._server),
            on_task=self._post_task,
            longest_pause=call.timeout.renewal / 2,  # each poll renews the timeout
            caller=call,
            task=call.task,
        )
        if connection.modern:
            self._fit_to_modern(exchange, call)
        elif connection.takes_task_param and (task := self._task_param(call)) is not None:
            exchange.params = {**exchange.params, "task": task}
            exchange.asks_for_task = True
        return exchange

    def _progress_callback(self, call: Call) -> Callable[[Exchange, Json], None] | None:
        """Progress renews the timeout, so it is asked for even if the caller wants none."""
        is_wanted = call.request.kind is not None or call.reply.has_progress_follower
        return self._post_progress if is_wanted else None

    def _fit_to_modern(self, exchange: Exchange, call: Call) -> None:
        request, client = call.request, call.request.client
        stated, is_modern = self._clients.capabilities_for(request), request.era == "modern"
        if request.task is not None:
            stated = capabilities.with_extensions(stated, {revisions.TASKS: {}})
        exchange.capabilities, exchange.identity = stated, client.identity
        exchange.relays_input = self._clients.relays_input(request)
        exchange.relays_any_type = is_modern
        # In front of one server, a modern client gets that server's own refusal.
        exchange.offers_tasks = not (is_modern and client.endpoint is not None)
        if exchange.log_level is None and client.unasked_log_level and not is_modern:
            exchange.log_level = _UNASKED_LEVEL

    def _task_param(self, call: Call) -> Json | None:
        """In the legacy form it is the caller who asks for a task."""
        request = call.request
        if request.task is not None and request.era == "legacy":
            return request.task
        if request.method != "tools/call":
            return None
        support = self._rules.task_support(call)
        is_wanted = support == "required" or (support == "optional" and request.task is not None)
        return {} if is_wanted else None

    def _post_answer(self, exchange: Exchange) -> None:
        self._post(Answered(exchange))

    def _post_progress(self, exchange: Exchange, progress: Json) -> None:
        self._post(Progressed(exchange.caller, exchange.id, progress))

    def _post_task(self, exchange: Exchange) -> None:
        self._post(TaskChanged(exchange))
