"""Requests and answers over one transport: ids, progress and cancellation, in either era.

The transport's reader calls in here, and nothing here awaits on its behalf.
"""

from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, Final

import trio

from mcpsup.client.background_work import BackgroundWork
from mcpsup.client.exchange import BadReply, Exchange, ignore
from mcpsup.client.owner import Owner
from mcpsup.client.questions import Questions
from mcpsup.client.request_ids import our_id, subscription_id
from mcpsup.client.subscriptions import ActiveSubscriptions
from mcpsup.client.task_follower import TaskFollowers
from mcpsup.errors import ServerError
from mcpsup.protocol import capabilities, messages, methods, repair, revisions, tasks
from mcpsup.protocol.codec import Json, as_object, is_empty
from mcpsup.protocol.messages import Malformed, Message, Notification, Request, RequestId, Response
from mcpsup.transports.base import Stream, Transport, Unanswered

if TYPE_CHECKING:
    from mcpsup.client.tap import Tap

_LISTENS: Final = ("subscriptions/listen", "resources/subscribe")


class Connection:
    """An MCP client for one transport. It gives requests their ids and matches the answers."""

    def __init__(self, owner: Owner) -> None:
        self._owner = owner
        self._last_id = 0
        self._pending: dict[int, Exchange] = {}
        self.tap: Tap | None = None  # only while someone watches
        self.modern = False
        self.takes_task_param = False  # the server has the legacy form of tasks
        # What the handshake said of the client.
        self.offered: Json = {}
        self.identity = revisions.IDENTITY
        self.last_heard = trio.current_time()
        self._heard = trio.Event()
        self.note_mended = repair.once_each(owner.warn)
        self.is_closed = False
        self._unread: set[int] = set()  # the ids that the server had not read when it closed
        self.latest_answered = 0  # the highest id that has had an answer

    def open(self, transport: Transport, nursery: trio.Nursery) -> None:
        """The launch has returned. `nursery` is for the tasks that end with the connection."""
        self.transport = transport
        self.subscriptions = ActiveSubscriptions(self, nursery)
        self._questions = Questions(self, self._owner.answer, nursery)
        self._tasks = TaskFollowers(self, self._owner.answer, nursery)
        self._retries = BackgroundWork(nursery)

    def start(self, exchange: Exchange, *, modern: bool | None = None) -> None:
        """Send a request. Raises TypeError if its parameters are not JSON."""
        method, params = exchange.method, exchange.params
        meta = dict(as_object(params["_meta"])) if "_meta" in params else {}
        if self.modern if modern is None else modern:
            meta |= self._envelope(exchange)
            if method == "resources/subscribe":
                method = "subscriptions/listen"
                params = {"notifications": {"resourceSubscriptions": [params["uri"]]}}
        elif "requestState" in params and method in methods.METHODS:
            # A legacy server issues none, and would take this for a new call and run it again.
            exchange.fail(ServerError(messages.INVALID_PARAMS, "unknown or expired requestState"))
            return
        elif exchange.log_level:
            self.subscriptions.lower_level(exchange.log_level)
        id = self._last_id = self._last_id + 1
        if exchange.on_progress is not None:
            meta["progressToken"] = id
        if meta:
            params = {**params, "_meta": meta}
        exchange.receipt = self.transport.send(message := messages.request(id, method, params))
        if self.tap is not None:  # not through `send`, which would cost each call a frame
            self.tap.on_sent(message, exchange)
        exchange.id, exchange.sent_at = id, trio.current_time()
        self._pending[id] = exchange

    def resume(self, exchange: Exchange) -> None:
        """Follow a task that the server began on an earlier connection, if it still has it."""
        self._last_id += 1
        exchange.id, exchange.sent_at = self._last_id, trio.current_time()
        exchange.is_unconfirmed = True
        self._tasks.follow(exchange)

    async def request(self, method: str, params: Json | None = None) -> Json:
        """A request of our own. Raises ServerError or Unanswered."""
        return await self.run(Exchange(method, params or {}, ignore))

    async def run(self, exchange: Exchange) -> Json:
        done = trio.Event()
        exchange.on_done = lambda _: done.set()
        self.start(exchange)
        try:
            await done.wait()
        finally:
            self.abandon(exchange)
        return exchange.unwrap()

    def send(self, message: Json, about: Exchange | None = None) -> None:
        """Send a notification or an answer."""
        self.transport.send(message)
        if self.tap is not None:
            self.tap.on_sent(message, about)

    def notify(self, method: str, params: Json | None = None) -> None:
        self.send(messages.notification(method, params))

    def abandon(self, exchange: Exchange, *, reason: str | None = None) -> bool:
        """Take no answer to this any more. With a reason, the server is told to cancel.

        Returns True if the request was held back in time, so that the server never sees it.
        """
        if self.is_closed:
            return exchange.id in self._unread
        self._questions.cancel(exchange)
        self._retries.cancel(exchange)
        self._tasks.abandon(exchange, tell_server=bool(reason))
        if not self._pending.pop(exchange.id, None):
            return False
        if self.transport.withdraw(exchange.receipt):
            return exchange.rounds == 0
        if reason:
            params = {"requestId": exchange.id, "reason": reason}
            self.send(messages.notification("notifications/cancelled", params), exchange)
        return False

    def take_back(self, exchange: Exchange) -> bool:
        """Keep a request from the server, if it has not read it. Otherwise nothing changes."""
        if self.is_closed:
            return exchange.id in self._unread
        if is_taken := not exchange.rounds and self.transport.take_back(exchange.receipt):
            self._pending.pop(exchange.id, None)
        return is_taken

    def close(self) -> None:
        """Its calls now belong to the next worker, whatever may still come from this one."""
        self._unread = {id for id, one in self._pending.items() if not self.was_read(one)}
        self.is_closed = True
        self._pending.clear()

    def release(self, cause: str) -> None:
        """Once its tasks have ended, let go of all that refers back to it.

        Otherwise each restart would leave a cycle, which stays until a full garbage collection.
        """
        if self.tap is not None:
            self.tap.on_end(cause)
        self.tap = None
        parts = ("subscriptions", "_questions", "_tasks", "_retries")
        for name in ("transport", "note_mended", "_owner", *parts):
            vars(self).pop(name, None)

    def was_read(self, exchange: Exchange) -> bool:
        if self.is_closed:
            return exchange.id not in self._unread
        return exchange.rounds > 0 or self.transport.was_read(exchange.receipt)

    @property
    def pending(self) -> Iterable[Exchange]:
        return self._pending.values()

    @property
    def is_listing(self) -> bool:
        """Whether the server has read a request for a list, and has not answered it."""
        pending = self._pending.values()
        return any(one.method.endswith("/list") and self.was_read(one) for one in pending)

    @property
    def probe_method(self) -> str:
        return "server/discover" if self.modern else "ping"

    def on_message(self, message: Message, related: RequestId | None = None) -> bool:
        if self.is_closed:
            return True
        about = None if related is None else self._pending.get(our_id(related))
        if self.tap is not None:
            self.tap.on_received(message, self._concerned(message) or about)
        match message:
            case Response():
                self._on_response(message)
            case Notification():
                self._on_notification(message.method, message.params, about)
            case Malformed(is_bare=True) if message.id is not None:
                self._on_response(Response(message.id))
            case Request() if self._tasks.is_orphaned(message.params):
                self._questions.refuse(message, "its task has been given up")
            case Request() if not self._is_echo(message):
                self._questions.on_request(message, self._tasks.about(message.params) or about)
            case Malformed(is_response=True):
                self._on_malformed_answer(message)
            case _:
                return False
        for change in message.mended:
            self.note_mended(change)
        self.on_life()
        return True

    def on_output(self, stream: Stream, line: str) -> None:
        self._owner.on_output(stream, line)

    def on_drained(self) -> None:
        self._owner.on_drained()

    def warn(self, message: str) -> None:
        self._owner.warn(message)

    def on_life(self) -> None:
        self.last_heard = trio.current_time()
        self._heard.set()

    def listen_for_life(self) -> trio.Event:
        """An event that the server's next sign of life sets."""
        self._heard = trio.Event()
        return self._heard

    def on_unanswered(self, id: RequestId, error: Unanswered) -> None:
        if exchange := self._pending.pop(our_id(id), None):
            if self.tap is not None:
                self.tap.on_unanswered(exchange, str(error))
            exchange.fail(error)
        else:
            self.subscriptions.on_ended(our_id(id))

    def _concerned(self, message: Message) -> Exchange | None:
        """The request that a message itself names."""
        if isinstance(message, Response | Malformed):
            return self._pending.get(our_id(message.id))
        id = our_id(message.params.get("progressToken"))
        return (
            self._pending.get(id)
            or self._tasks.by_request.get(id)
            or self._tasks.about(message.params)
        )

    def _envelope(self, exchange: Exchange) -> Json:
        offered = self.offered if exchange.capabilities is None else exchange.capabilities
        level = {revisions.LOG_LEVEL: exchange.log_level} if exchange.log_level else {}
        return {
            revisions.PROTOCOL_VERSION: revisions.MODERN,
            revisions.CLIENT_CAPABILITIES: capabilities.for_era(offered, modern=True),
            revisions.CLIENT_INFO: exchange.identity or self.identity,
            **level,
        }

    def _is_echo(self, request: Request) -> bool:
        """A debug print of our own request. Our refusal would come back too, as its answer."""
        exchange = self._pending.get(our_id(request.id))
        return exchange is not None and exchange.method == request.method != "ping"

    def _claim(self, id: RequestId | None) -> Exchange | None:
        """The exchange that this id answers. There is none for a late or made-up answer."""
        number = id if type(id) is int else our_id(id)
        if self.latest_answered < number <= self._last_id:
            self.latest_answered = number
        return self._pending.pop(number, None)

    def _on_response(self, response: Response) -> None:
        exchange = self._claim(response.id)
        if exchange is None:
            self._owner.on_late_answer(our_id(response.id), is_result=response.error is None)
            self.subscriptions.on_ended(our_id(response.id))
            self._tasks.on_late_answer(our_id(response.id), response.result)
        elif response.error is not None:
            self._on_error(exchange, response.error)
        elif not self._begins_task(exchange, response.result):
            self._on_result(exchange, response.result)

    def _on_malformed_answer(self, answer: Malformed) -> None:
        if exchange := self._claim(answer.id):
            exchange.fail(BadReply(answer.reason))

    def _on_result(self, exchange: Exchange, result: Any) -> None:
        try:
            exchange.result = repair.result(exchange.method, result, self.note_mended)
        except ValueError as error:
            exchange.fail(BadReply(str(error)))
            return
        match exchange.result.get("resultType"):
            case None:
                exchange.finish()
            case "input_required" if not exchange.relays_input:
                self._questions.on_input_required(exchange)
            case "task":
                exchange.fail(BadReply('its task has no "taskId"'))
            case str(other) if other == "input_required" or exchange.relays_any_type:
                exchange.finish()
            case _:
                exchange.fail(BadReply("its resultType is unknown"))

    def _begins_task(self, exchange: Exchange, result: Any) -> bool:
        may_be_one = isinstance(result, dict) and ("task" in result or "taskId" in result)
        if not may_be_one or exchange.on_task is None:
            return False
        if created := tasks.created(result, was_asked_for=exchange.asks_for_task):
            self._tasks.on_created(exchange, *created)
        return created is not None

    def _on_error(self, exchange: Exchange, error: ServerError) -> None:
        """Two errors say that the call did not run for want of something that we can supply."""
        is_call = self.modern and exchange.method == "tools/call"
        if is_call and exchange.offers_tasks and tasks.is_missing_extension(error):
            stated, exchange.offers_tasks = exchange.capabilities or {}, False
            exchange.capabilities = capabilities.with_extensions(stated, {revisions.TASKS: {}})
            self.start(exchange)
        elif is_call and error.code == revisions.HEADER_MISMATCH and not exchange.has_relisted:
            exchange.has_relisted = True
            self._retries.begin(exchange, partial(self._resend_with_new_headers, exchange))
        else:
            exchange.fail(error)

    async def _resend_with_new_headers(self, exchange: Exchange) -> None:
        """The list of tools says which arguments go in headers."""
        await self._owner.relist_tools()
        await trio.lowlevel.checkpoint_if_cancelled()
        self.start(exchange)

    def _on_notification(self, method: str, params: Json, about: Exchange | None) -> None:
        if self._tasks.is_orphaned(params):
            return
        if (of_task := self._tasks.about(params)) is not None:
            params, about = tasks.related(params, None), of_task
        listen = self._pending.get(subscription_id(params)) if "_meta" in params else None
        if listen is not None and listen.on_notification is not None:
            listen.on_notification(method, params)
        elif method == "notifications/progress":
            id = our_id(params.get("progressToken"))
            exchange = self._pending.get(id) or self._tasks.by_request.get(id)
            if exchange and exchange.on_progress:
                exchange.on_progress(exchange, repair.progress(params, self.note_mended))
        elif method in ("notifications/tasks/status", "notifications/tasks"):
            self._tasks.on_status(params)
        elif method == "notifications/cancelled":
            self._on_cancelled(messages.as_id(params.get("requestId")))
        elif method == "notifications/subscriptions/acknowledged":
            self._on_acknowledged(params)
        elif method == "notifications/message":
            self._owner.on_notification(method, repair.log_message(params, self.note_mended), about)
        else:
            self._owner.on_notification(method, params, about)

    def _on_cancelled(self, id: RequestId | None) -> None:
        """A server may cancel its own questions, and of our requests only a subscription."""
        exchange = self._pending.get(our_id(id))
        if not self.modern:
            self._questions.cancel(id)
        elif exchange is None or exchange.method in _LISTENS:
            self._on_response(Response(id, {}))

    def _on_acknowledged(self, params: Json) -> None:
        id = subscription_id(params)
        exchange = self._pending.get(id)
        if exchange is None or exchange.method != "resources/subscribe":
            return
        if not is_empty(as_object(params.get("notifications")).get("resourceSubscriptions")):
            self._claim(id)
            self.subscriptions.keep(exchange)
            exchange.finish()
        else:
            self.abandon(exchange, reason="nothing was agreed")
            exchange.fail(ServerError(messages.METHOD_NOT_FOUND, "it offers no subscriptions"))
