"""The calls that wait for a worker and those that were sent. The queue outlives its workers."""

import math
from collections import OrderedDict
from collections.abc import Callable

import trio
from msgspec.structs import replace

from mcpsup.client.connection import Connection
from mcpsup.client.exchange import Exchange, ignore
from mcpsup.config.model import ServerConfig
from mcpsup.errors import CallFailed, Error, FailureKind
from mcpsup.observe.events import CallResent
from mcpsup.protocol import tasks
from mcpsup.supervision import call_failures
from mcpsup.supervision.call import Call, Timeout
from mcpsup.supervision.call_timers import CallTimers
from mcpsup.supervision.client_registry import ClientRegistry
from mcpsup.supervision.context import Context
from mcpsup.supervision.exchanges import Exchanges
from mcpsup.supervision.messages import (
    Answered,
    Cancelled,
    Overdue,
    Post,
    Progressed,
    QueueMessage,
    Submit,
    TaskChanged,
    Unblocked,
)
from mcpsup.supervision.replay import may_resend
from mcpsup.supervision.reply import Outcome, Reply, Withdrawn
from mcpsup.supervision.restart_notices import RestartNotices
from mcpsup.supervision.sent_calls import SentCalls
from mcpsup.supervision.setup.process_setup import LACKS_SECRET, ProcessSetup
from mcpsup.transports.base import BrokenOff, Failure, Unanswered


class CallQueue:
    """Holds calls until they can be sent, and ends each once: with its answer, or with a failure.

    When a worker ends, each call that it had is either queued again or failed. Which of the two
    depends on whether the server had read it, and on the rules in `replay`.

    Only the actor's task changes a queue. A worker and the monitors read it.
    """

    def __init__(
        self,
        config: ServerConfig,
        context: Context,
        clients: ClientRegistry,
        post: Post,
        why_not_ready: Callable[[], str],
        modern_taker: Callable[[], Callable[[Submit], None] | None],
    ) -> None:
        self._config = config
        self._context = context
        self._clients = clients
        self._post = post
        self._exchanges = Exchanges(config.name, clients, context.rules, post)
        self._why_not_ready = why_not_ready
        self._modern_taker = modern_taker
        self._waiting = OrderedDict[Call, None]()  # a queue from which any member can leave
        self._accepts_calls: Callable[[], bool] = _never
        self._setup: ProcessSetup | None = None  # of the worker that is attached
        self._inspect_answer: Callable[[Exchange], None] = ignore
        self._generation = 0  # how many workers have been attached
        self._notices = RestartNotices(config.name)
        self.timers = CallTimers(config, context.deadlines, post)
        self._watchers = trio.lowlevel.ParkingLot()
        self.sent: SentCalls | None = None  # while a worker is attached
        self.last_used = trio.current_time()
        self.served = False  # the latest worker has answered a call

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    @property
    def next_waiting(self) -> Call | None:
        return next((call for call in self._waiting if not call.request.is_probe), None)

    @property
    def running(self) -> list[Call]:
        return [one for one in self.sent.running if not one.request.is_probe] if self.sent else []

    @property
    def has_running(self) -> bool:
        return self.sent is not None and any(not one.request.is_probe for one in self.sent.running)

    @property
    def is_empty(self) -> bool:
        return not self._waiting and not (self.sent and self.sent.running)

    @property
    def has_room(self) -> bool:
        """Whether it could send a call now."""
        if (sent := self.sent) is None or sent.load >= self._config.max_concurrency:
            return False
        # In this order, since a worker whose end is still in the mailbox has no transport.
        return self._accepts_calls() and not sent.connection.transport.backlog

    @property
    def busyness(self) -> int:
        sent = self.sent
        return len(self._waiting) + (len(sent.running) + sent.may_be_held_up if sent else 0)

    def first_waiting(self, is_wanted: Callable[[Call], bool]) -> Call | None:
        """Of those that could be sent now."""
        now = trio.current_time()
        return next(
            (one for one in self._waiting if one.not_before <= now and is_wanted(one)), None
        )

    async def until(self, condition: Callable[[], object]) -> None:
        """Wait for something that comes true as calls come and go."""
        while not condition():
            await self._watchers.park()
            # Woken and then cancelled, the waiter would act on a plan that has been given up.
            await trio.lowlevel.checkpoint_if_cancelled()

    # A call's way through the queue.

    def admit(self, submit: Submit, on_failure: Callable[[], None] | None = None) -> None:
        config, request, reply = self._config, submit.request, submit.reply
        seconds = config.health.timeout if request.is_probe else config.timeout
        call = Call(request, submit.route, reply, Timeout.of(request, seconds, config.max_timeout))
        if submit.earlier is not None:
            call = replace(submit.earlier, reply=reply, not_before=-math.inf)
        call.on_failure = (on_failure,) if on_failure else ()
        self._waiting[call] = None
        self._send_waiting()  # first, so that the server works while we do the rest
        reply.claim(lambda reason: self._post(Cancelled(call, reason)))
        self.timers.set(call)
        if len(self._waiting) > config.max_queue and call in self._waiting and not submit.earlier:
            del self._waiting[call]
            self._end(call, call_failures.queue_full(config))

    def handle(self, message: QueueMessage) -> None:
        match message:
            case Answered():
                self._on_answer(message.exchange)
            case Progressed():
                self.timers.on_progress(message)
            case TaskChanged():
                self._on_task(message.exchange)
            case Cancelled():
                self._release(message.call, message.reason)
            case Overdue() if not self.timers.goes_on(message.call, self.sent):
                self._release(message.call, "timed out")
        if self._waiting or self._watchers:
            self._send_waiting()

    def _send_waiting(self) -> None:
        if self._watchers:
            self._watchers.unpark_all()
        while self._waiting and (sent := self.sent) is not None and self._accepts_calls():
            # Behind a backlog, a call is better off here, where it can still be withdrawn.
            if sent.load >= self._config.max_concurrency or sent.connection.transport.backlog:
                return
            now = trio.current_time()
            for call in self._waiting:
                if call.not_before <= now:
                    break
            else:
                return
            del self._waiting[call]
            is_in_time = call.timeout.deadline > now or self.timers.is_in_time(call, sent)
            if is_in_time and not call.reply.is_done:
                self._send(call, sent)
            else:
                self._end(call, self._not_sent(call))

    def _send(self, call: Call, sent: SentCalls) -> None:
        if (refusal := self._refusal(call)) is not None:
            self._end(call, refusal)
            return
        exchange = sent.running[call] = self._exchanges.new(call, sent.connection)
        if call.reply.spans is not None:
            call.reply.spans.on_send(exchange, sent.connection)
        if call.task is not None:
            sent.connection.resume(exchange)
            return
        call.reply.note_attempt()
        if (secret := call.request.secret_arguments) and self._setup:
            exchange.params = self._setup.with_secrets(secret, exchange.params)
        try:
            sent.connection.start(exchange)
        except TypeError as error:
            sent.remove(call)
            self._end(call, error)
            return
        if self._setup is not None and self._setup.config.restore_tools:
            self._setup.note_sent(call)

    def _refusal(self, call: Call) -> CallFailed | None:
        if (why := self._reason_not_to_send(call)) is not None:
            return self._not_sent(call, why)
        secret = call.request.secret_arguments
        if secret and call.task is None and self._setup and self._setup.lacks_secret_in(secret):
            return self._not_sent(
                call, f"the call {LACKS_SECRET}. Try again once it has restarted."
            )
        if not ((config := self._config).restore_tools or config.stateful):
            return None
        request, setup = call.request, self._setup
        if setup is None or request.is_probe or call.task is not None:
            return None
        lost = setup.refusal(call) if (remembers := bool(config.restore_tools)) else None
        if config.stateful and self._notices.has_lost_state(
            request, self._generation, setup.restored, remembers=remembers
        ):
            return lost or call_failures.state_lost(config.name, setup.restored.missing)
        return lost

    def _on_answer(self, exchange: Exchange) -> None:
        call: Call = exchange.caller
        if (sent := self.sent) is None or sent.running.get(call) is not exchange:
            return
        if self._config.restart.on_error and not call.request.is_probe:
            self._inspect_answer(exchange)  # first, so that no later call can follow this one
        self._settle(call, exchange)
        self._note_use(call, sent)
        is_silence = exchange.is_given_up or isinstance(exchange.error, Unanswered)
        if not (call.request.is_probe or is_silence):
            sent.note_answer(exchange, self.last_used)
        sent.remove(call)  # only now, so that after a bug it still counts as sent

    def _settle(self, call: Call, exchange: Exchange) -> None:
        request, error = call.request, exchange.error
        if isinstance(error, Unanswered):
            self._on_unanswered(call, exchange, error)
            return
        if error is not None:
            needs_modern = exchange.capabilities is None and tasks.is_missing_extension(error)
            if needs_modern and not exchange.rounds and (take := self._modern_taker()):
                take(self.give_up(call))
                return
            self._clients.note_url_elicitations_in(error, request.client)
            self._end(call, error)
            return
        self.served, restarted = True, False
        if exchange.rounds:
            call.reply.note_question()
        is_final = request.method == "tools/call" and "resultType" not in exchange.result
        if is_final and not call.reply.is_done:
            used_older = self._notices.tell(request, self._generation)
            restarted = used_older and self._config.restart.notice
        if is_final and (setup := self._setup) is not None:
            if restarted:
                call.reply.note_restored(setup.restored_before(call, exchange))
            if setup.config.restore_tools:
                setup.note_result(call, exchange)
        self._end(call, exchange.result, restarted=restarted)

    def _end(self, call: Call, outcome: Outcome, *, restarted: bool = False) -> None:
        """If the caller has cancelled meanwhile, that stands."""
        call.reply.set(outcome, restarted=restarted)
        self._context.deadlines.discard(call.timer)
        callbacks, call.on_failure = call.on_failure, ()
        if not isinstance(call.reply.outcome, dict):
            for callback in callbacks:
                callback()

    # Tasks, timeouts and cancellations.

    def _on_task(self, exchange: Exchange) -> None:
        call: Call = exchange.caller
        if (sent := self.sent) is None or sent.running.get(call) is not exchange:
            return
        assert exchange.task is not None
        call.task = exchange.task
        if call.request.task is not None and call not in sent.held_tasks:
            sent.held_tasks.add(call)
            self.timers.hold_task(call)
        call.timeout.renew()
        call.reply.report_task(call.task)

    def _release(self, call: Call, reason: str) -> None:
        """Let go of a call that was cancelled or is overdue."""
        sent, request = self.sent, call.request
        if sent is None or (exchange := sent.running.get(call)) is None:
            self._waiting.pop(call, None)
            self._end(call, self._not_sent(call))
            return
        if exchange.is_done:  # its answer is further on in the mailbox
            return
        sent.remove(call)
        tell = self._config.forward_cancel and not request.is_probe
        if sent.connection.abandon(exchange, reason=reason if tell else None):
            self._end(call, self._not_sent(call))
            return
        self._note_use(call, sent)
        if not request.is_probe:
            sent.abandon(call, exchange)
        waited, timeout = trio.current_time() - request.created, call.timeout
        is_at_limit = max(timeout.deadline, trio.current_time()) >= timeout.limit
        key = "maxTimeout" if is_at_limit and not request.timeout else "timeout"
        self._end(call, call_failures.timed_out(self._config.name, waited, key))

    # Calls that get no answer.

    def _on_unanswered(self, call: Call, exchange: Exchange, error: Unanswered) -> None:
        server = self._config.name
        if isinstance(error, BrokenOff) and self.sent is not None:
            self.sent.note_broken_off(call, exchange)
        if error.kind == "bad_reply":
            self._end(call, call_failures.bad_reply(server, str(error)))
        elif error.kind == "outcome_unknown" and exchange.task is None:
            if call.reply.spans is not None:  # not with the error's text, which quotes the server
                call.reply.spans.on_cut_off("the request ended without an answer", delivered=True)
            call.not_before = trio.current_time() + error.retry_after
            is_late = call.not_before >= call.timeout.deadline
            if is_late or not self._resends(call, exchange, delivered=True):
                self._end(call, call_failures.cut_off(server, str(error)))
                return
            self._put_first(call)
            if error.retry_after:
                self._context.deadlines.add(call.not_before, self._post, Unblocked())
        elif exchange.rounds:
            self._end(call, call_failures.cut_off(server, str(error)))
        else:
            self._end(call, self._not_sent(call, str(error), error.kind))

    def _put_first(self, call: Call) -> None:
        self._waiting[call] = None
        self._waiting.move_to_end(call, last=False)

    def _resends(self, call: Call, exchange: Exchange, *, delivered: bool) -> bool:
        """Whether a call that was cut off is to be sent again, or its task to be looked for."""
        if exchange.task is not None:
            call.deliveries += 1
            return not call.reply.is_done
        # Asked only now, since a call that woke the server was routed by a saved catalog.
        request = call.request
        repeatable = "task" not in exchange.params and self._context.rules.is_repeatable(call)
        again = not call.reply.is_done and may_resend(
            delivered=delivered, repeatable=repeatable, deliveries=call.deliveries
        )
        if again:
            self._context.emit(
                CallResent(
                    server=self._config.name,
                    method=request.method,
                    target=request.target,
                    delivered=delivered,
                    call=request.id,
                )
            )
        call.deliveries += delivered
        return again

    def _not_sent(self, call: Call, why: str = "", kind: FailureKind = "unavailable") -> CallFailed:
        """The failure of a call that is not sent now, though an earlier worker may have read it."""
        server, why = self._config.name, why or self._why_not_ready()
        if call.deliveries:
            return call_failures.cut_off(server, why)
        return call_failures.did_not_run(server, why, kind)

    def _reason_not_to_send(self, call: Call) -> str | None:
        if self._config.is_off:
            return "the server was switched off in the config while the call waited."
        rules = self._context.rules
        if rules.locks.by_server and self._setup is not None:
            withheld = rules.reason_to_withhold(call, self._setup.listed_tools)
            return withheld or rules.reason_not_to_send(call)
        return rules.reason_not_to_send(call)

    def _note_use(self, call: Call, sent: SentCalls) -> None:
        if not (request := call.request).is_probe:
            self.last_used = now = trio.current_time()
            self._notices.note_use(request, self._generation)
            sent.callers.note_end(request.client, now, request.timeout or self._config.timeout)

    # Changes of the worker and the config.

    def attach(
        self,
        connection: Connection,
        accepts_calls: Callable[[], bool],
        setup: ProcessSetup,
        inspect_answer: Callable[[Exchange], None],
    ) -> None:
        """Begin to send. Calls wait while `accepts_calls()` is false, until an `Unblocked`."""
        self.sent = SentCalls(
            connection,
            self.timers.progress,
            is_remote=bool(self._config.url),
            times_own_calls=self._context.policy.times_own_calls,
        )
        self._accepts_calls, self._setup = accepts_calls, setup
        self._inspect_answer = inspect_answer
        self.timers.progress.note_new_process()
        self._generation += 1
        self.served, self.last_used = False, trio.current_time()
        self._send_waiting()

    def pause(self) -> None:
        """Send nothing more to this worker. Its answers are still taken."""
        self._accepts_calls = _never
        if self._setup is not None:
            self._setup.pause()

    def detach(self, failure: Failure) -> None:
        """The worker has ended: each call in flight waits for the next, or fails."""
        self.pause()
        self._inspect_answer = ignore
        if (sent := self.sent) is None:
            return
        self.sent, self._setup, resent = None, None, []
        for call, exchange in sent.running.items():
            if delivered := sent.connection.was_read(exchange):
                self._note_use(call, sent)
            if call.reply.spans is not None:
                call.reply.spans.on_cut_off(failure.cause, delivered=delivered)
            if self._resends(call, exchange, delivered=delivered):
                resent.append(call)
            else:
                self._end(call, call_failures.cut_off(self._config.name, str(failure)))
        for call in reversed(resent):
            self._put_first(call)
        for call in self._waiting:
            call.not_before = -math.inf
        self._watchers.unpark_all()

    def refuse_waiting(self, error: Callable[[], Error]) -> None:
        waiting, self._waiting = self._waiting, OrderedDict()
        for call in waiting:
            self._end(call, self._not_sent(call) if call.deliveries else error())

    def hand_over(self, is_moving: Callable[[Call], bool]) -> list[Submit]:
        """Give up some of the waiting calls, for another child to take."""
        return [self.give_up(call) for call in list(filter(is_moving, self._waiting))]

    def give_up(self, call: Call) -> Submit:
        """Messages about it may still come, and must find a call that has ended."""
        self._waiting.pop(call, None)
        submit, call.reply = Submit(call.request, call.route, call.reply, call), Reply()
        self._end(call, Withdrawn())
        return submit

    def continue_from(self, other: "CallQueue") -> None:
        """Those who have used the other's server are to hear of a restart."""
        self._notices, self._generation = other._notices, other._generation + 1

    def reconfigure(self, config: ServerConfig) -> None:
        self._config = self.timers.config = config

    def refuse_forbidden(self) -> None:
        """The rules have changed: end the calls that they forbid and the server has not read."""
        sent = self.sent
        for call in [*self._waiting, *(sent.running if sent else ())]:
            if (why := self._reason_not_to_send(call)) is None:
                continue
            if sent is not None and (exchange := sent.running.get(call)):
                if exchange.is_done or not sent.connection.take_back(exchange):
                    continue
                sent.remove(call)
            self._waiting.pop(call, None)
            self._end(call, self._not_sent(call, why))
        self._send_waiting()

    def note_removal(self) -> None:
        self._notices.note_removal(call.request for call in self.running)


def _never() -> bool:
    return False
