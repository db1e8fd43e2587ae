"""Finding the client for what a server sends unasked: questions, log messages and updates.

A server often does not say which call such a message is about. Then it goes to a client only if no
other client can be meant. It is never guessed.
"""

from typing import Final

import trio

from mcpsup.client.exchange import Exchange
from mcpsup.errors import ServerError
from mcpsup.observe.events import LogMessage
from mcpsup.protocol import methods
from mcpsup.protocol.codec import Json, as_text
from mcpsup.protocol.messages import INTERNAL_ERROR
from mcpsup.protocol.revisions import QUESTIONS, severity
from mcpsup.supervision.call import Call
from mcpsup.supervision.call_queue import CallQueue
from mcpsup.supervision.caller import Client
from mcpsup.supervision.client_registry import ClientRegistry, unknown_method
from mcpsup.supervision.context import Context
from mcpsup.supervision.input_request import InputRequest
from mcpsup.supervision.messages import Notified
from mcpsup.supervision.subscriptions import Subscriptions
from mcpsup.supervision.worker import Worker
from mcpsup.token_bucket import TokenBucket

NO_ADDRESSEE: Final = (
    "it cannot be known which client to ask, since the server is shared and does not say. "
    'Set "stateful": true, which gives each client a process of its own.'
)


class ClientDelivery:
    """Passes one child's questions and notifications on to its clients."""

    def __init__(
        self,
        server: str,
        context: Context,
        clients: ClientRegistry,
        queue: CallQueue,
        subscriptions: Subscriptions,
    ) -> None:
        self._server = server
        self._emit = context.emit
        self._endpoint_clients = context.endpoint_clients
        self._clients = clients
        self._queue = queue
        self._subscriptions = subscriptions
        self._own_logs = TokenBucket(burst=100, rate=10)
        self._refusals = TokenBucket(burst=5, rate=1 / 30)

    def on_question(self, asked: InputRequest, serving: Worker | None) -> None:
        """`serving` is the worker that asks, or None for a standby, which has no calls."""
        calls, candidates = self._concerned(asked.about) if serving else ([], set())
        try:
            if (client := self._addressee(candidates)) is None:
                if asked.question.method not in QUESTIONS:
                    raise unknown_method(asked.question)
                if serving and self._refusals.take(trio.current_time()):
                    serving.warn(f"its {asked.question.method} was refused: {NO_ADDRESSEE}")
                raise ServerError(INTERNAL_ERROR, NO_ADDRESSEE)
            self._clients.check_can_answer(client, calls, asked.question)
        except ServerError as error:
            asked.refuse(error)
            return
        self._clients.note_url_elicitation(asked.question.params, client)
        waiting, sent = [call for call in calls if not call.reply.is_done], self._queue.sent
        has_given_up = len(waiting) < len(calls) or (sent is not None and bool(sent.given_up()))
        has_other_cause = has_given_up if asked.about is None else asked.about.caller is None
        asked.address(client, waiting, has_other_cause=has_other_cause)
        self._queue.timers.open_question(asked)

    def on_notification(self, notified: Notified, worker: Worker) -> None:
        if notified.method == "notifications/resources/updated":
            self._subscriptions.on_updated(notified.params)
        elif notified.method == "notifications/elicitation/complete":
            self._clients.on_elicitation_complete(notified.params)
        elif notified.method == "notifications/message":
            message = notified.params
            calls, candidates = self._concerned(notified.about)
            if len(candidates) < 2:
                per_request = worker.server_info is not None and worker.server_info.logs_per_request
                self._pass_on_log(message, self._addressee(candidates), calls, per_request)
            elif self._own_logs.take(trio.current_time()):
                self._keep_log(message, worker)
        elif methods.is_unknown(notified.method):
            self._pass_on_unknown(notified)

    def _pass_on_unknown(self, notified: Notified) -> None:
        """Without a caller it is about the server itself, and for all who are in front of it."""
        calls, candidates = self._concerned(notified.about)
        readers = [*self._endpoint_clients.get(self._server, ())] if not candidates else []
        if (caller := self._addressee(candidates)) is not None:
            readers = [caller]
        for client in filter(self._clients.takes_unknown, readers):
            replies = [call.reply for call in calls]
            client.notify(self._server, notified.method, notified.params, replies)

    def _concerned(self, about: Exchange | None) -> tuple[list[Call], set[Client]]:
        """The calls that may have caused a message, and the clients that it may be for."""
        if about is not None and about.caller is not None:
            return [about.caller], {about.caller.request.client}
        if (sent := self._queue.sent) is None:
            return [], set()
        causes = sent.causes()
        return causes.calls, sent.callers.candidates(causes.clients)

    def _addressee(self, candidates: set[Client]) -> Client | None:
        return next(iter(candidates), self._clients.sole) if len(candidates) < 2 else None

    def _pass_on_log(
        self, message: Json, caller: Client | None, calls: list[Call], per_request: bool
    ) -> None:
        """Without a caller it is about the server itself, and for all who have set a level."""
        readers: dict[Client, str | None] = {}
        if caller is None:
            readers |= [] if per_request else self._clients.log_readers()
        else:
            current = caller.log_level(self._server)
            stated = [level for call in calls if (level := call.request.log_level or current)]
            wanted = min(stated, key=severity, default=caller.unasked_log_level)
            readers[caller] = wanted if per_request else current or wanted
        for client, level in readers.items():
            if level is not None and severity(message["level"]) >= severity(level):
                replies = [call.reply for call in calls]
                client.notify(self._server, "notifications/message", message, replies)

    def _keep_log(self, message: Json, worker: Worker) -> None:
        """It may hold any of several clients' data, so it goes to our own log."""
        data, logger = message["data"], message.get("logger")
        self._emit(
            LogMessage(
                server=self._server,
                severity=message["level"],
                logger=logger and worker.quote(logger),
                data=worker.quote(data if isinstance(data, str) else as_text(data)),
            )
        )
