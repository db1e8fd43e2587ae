"""Bringing one process into the state that its callers rely on, before it gets their calls.

The order is `afterStart`, the library's `on_start`, and then the calls in the `SetupLog`. Whenever
another worker adds a call to that log, this one is behind, and takes no calls until it has run it.
"""

import contextlib
import math
import weakref
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import Any, Final

import attrs
import trio
from msgspec import Raw, Struct

from mcpsup.client.connection import Connection
from mcpsup.client.exchange import Exchange
from mcpsup.config import placeholders
from mcpsup.config.model import ServerConfig
from mcpsup.errors import CallFailed
from mcpsup.protocol import codec
from mcpsup.protocol.codec import Json
from mcpsup.protocol.revisions import TOOLS, severity
from mcpsup.supervision import call_failures
from mcpsup.supervision.call import Call
from mcpsup.supervision.client_registry import ClientRegistry
from mcpsup.supervision.reply import Restored
from mcpsup.supervision.send_rules import OnStart, ProcessAtStart, SendRules
from mcpsup.supervision.setup import setup_calls, setup_failures
from mcpsup.supervision.setup.setup_calls import SetupCallFailed, SetupCalls
from mcpsup.supervision.setup.setup_log import Recipient, RememberedCall, SetupLog
from mcpsup.transports.base import Failure

# How long a start waits for a client's roots, and for the server to take them on. After that the
# server counts as ready, though it still gets no call before its setup.
_CLIENT_PATIENCE: Final = 1
_SERVER_PATIENCE: Final = 5

LACKS_SECRET: Final = "needs a secret that was not in the config when the server started"


class SetupContext(Struct, frozen=True):
    """What a worker gives to its setup."""

    log: SetupLog
    rules: SendRules
    on_start: OnStart | None
    clients: ClientRegistry
    running: Callable[[], list[Call]]  # the clients' calls that this process has
    until: Callable[[Callable[[], object]], Awaitable[None]]  # as those come and go
    until_roots_apply: Callable[[], Awaitable[None]]
    listed_tools: Callable[[], dict[str, Json]]
    quote: Callable[[str], str]
    on_current: Callable[[], None]  # it has caught up


class ProcessSetup:
    """Runs one process's setup calls, and knows which of them it has had.

    The calls are made in a task of the worker's, which exists only while the process is behind.
    The queue tells it of the clients' calls, of which it remembers those that are setup.
    """

    def __init__(self, config: ServerConfig, parent: SetupContext) -> None:
        self.config = config
        self._calls = SetupCalls(partial(_plain_calls, parent.running))
        self._parent = parent
        self._log = parent.log
        self._rules = parent.rules
        self._is_paused = False
        self._version = -1  # of the log, when it last lacked nothing of it
        self._applied: set[RememberedCall] = set()
        self._begun = False  # `afterStart` and `on_start` have had their turn
        self._first_tools: dict[str, None] = {}  # that those two have called
        self._step: str | RememberedCall | None = None  # a call that it was making when it ended
        self._is_catching_up = False
        self._waiting = trio.CancelScope()  # of the start, for this
        self._roots_due: list[float] = []  # for each wait for the roots that is open

    @property
    def listed_tools(self) -> dict[str, Json]:
        """As this process last listed them."""
        return self._parent.listed_tools()

    @property
    def is_current(self) -> bool:
        return self._version == self._log.version

    @property
    def has_work(self) -> bool:
        is_due = not self._begun and bool(self.config.after_start or self._parent.on_start)
        return is_due or self._next() is not None

    @property
    def restored(self) -> Restored:
        calls = self._log.calls
        tools = [*self._first_tools, *(one.tool for one in calls if one in self._applied)]
        missing = [one.tool for one in calls if one not in self._applied]
        return Restored(tuple(dict.fromkeys(tools)), tuple(missing))

    @property
    def lacking(self) -> int:
        """How many remembered calls it has not had."""
        return sum(one not in self._applied for one in self._log.calls)

    def restored_before(self, call: Call, exchange: Exchange) -> Restored:
        """For the notice in this call's result. A setup call that succeeds makes up for its own."""
        restored = self.restored
        if exchange.result.get("isError"):
            return restored
        missing = tuple(one for one in restored.missing if one != call.route.name)
        return Restored(restored.tools, missing)

    # For its worker.

    def reconfigure(self, config: ServerConfig) -> None:
        self.config = config

    @contextlib.contextmanager
    def following(
        self, connection: Connection, nursery: trio.Nursery, on_failure: Callable[[Failure], None]
    ) -> Iterator[None]:
        """Keep the process up with the log during the block."""

        def review() -> None:
            if self._is_catching_up:
                return
            if self.has_work:
                self._is_catching_up = True
                nursery.start_soon(self._catch_up, on_failure)
            else:
                self._version = self._log.version

        self._calls.open(connection)
        self._log.follow(review)
        try:
            review()
            yield
        finally:
            self._log.unfollow(review)
            self._calls.close()

    async def until_started(self) -> None:
        """Until it is current, or waits for roots that a client may give only to a ready server."""
        with self._waiting:
            await trio.sleep_forever()

    def stop_waiting(self) -> None:
        self._waiting.cancel()

    def work(self) -> dict[int, float]:
        """The deadlines of its open calls, by id."""
        return self._calls.work()

    def has_caused(self, about: Exchange | None) -> bool:
        return self._calls.is_own(about)

    def may_tell_of_a_client(self, about: Exchange | None) -> bool:
        """Whether a notification may be about one client's call that is repeated for several."""
        is_repeating = isinstance(self._step, RememberedCall) and self._parent.clients.sole is None
        return is_repeating and (about is None or self.has_caused(about))

    def fails_for_question(self, method: str, about: Exchange | None) -> bool:
        """Whether a setup call has asked this, and so has failed."""
        return self._calls.fail_for_question(method, about)

    @contextlib.contextmanager
    def asking_roots(self) -> Iterator[None]:
        with self._patient_for(_CLIENT_PATIENCE), self._calls.held():
            yield

    async def _until_roots_apply(self) -> None:
        with self._patient_for(_SERVER_PATIENCE):
            await self._parent.until_roots_apply()

    @contextlib.contextmanager
    def _patient_for(self, patience: float) -> Iterator[None]:
        self._roots_due.append(due := trio.current_time() + patience)
        self._waiting.deadline = min(self._roots_due)
        try:
            yield
        finally:
            self._roots_due.remove(due)
            self._waiting.deadline = min(self._roots_due, default=math.inf)

    def finish(self, failure: Failure, *, is_servers_fault: bool) -> Failure:
        """The worker's end, with the setup call that it died of, if any."""
        del self._parent  # which refers back to the worker
        if is_servers_fault and (step := self._step) is not None:
            is_given_up = isinstance(step, RememberedCall) and self._note_failure(step)
            tool = step if isinstance(step, str) else step.tool
            failure = setup_failures.died(failure, tool, is_given_up=is_given_up)
        return failure

    def masked(self, failure: Failure) -> Failure:
        """A transport's failure, without the arguments that the server's words may hold."""
        mask = self._log.secrets.mask
        return attrs.evolve(
            failure,
            cause=mask(failure.cause) if self.config.url else failure.cause,
            stderr=tuple(map(mask, failure.stderr)),
            stray_stdout=tuple(map(mask, failure.stray_stdout)),
        )

    # For the queue.

    def pause(self) -> None:
        """It will get no more calls, so it need not keep up."""
        self._is_paused = True

    def refusal(self, call: Call) -> CallFailed | None:
        """Once for each caller, if this process lacks a call that was given up."""
        request = call.request
        lacking = {
            one.tool: one.loss for one in self._log.calls if one.loss and one not in self._applied
        }
        if request.kind is TOOLS and call.route.name in lacking:
            return None
        if not any(loss.is_news_to(request) for loss in lacking.values()):
            return None
        for loss in lacking.values():
            loss.note_told(request)
        causes = {tool: loss.cause for tool, loss in lacking.items()}
        return call_failures.setup_lost(
            self.config.name, causes, may_have_run=bool(call.deliveries)
        )

    def lacks_secret_in(self, fixed: Json) -> bool:
        """So it is if these arguments are of another config than the one that it started with."""
        return any(one not in self.config.secret_values for one in placeholders.ids_in(fixed))

    def with_secrets(self, fixed: Json, params: Json) -> Json:
        """With this process's values in these fixed arguments. A caller's own are never filled."""
        filled = placeholders.fill(fixed, self.config.secret_values)
        return {**params, "arguments": {**params["arguments"], **filled}} if fixed else params

    def note_sent(self, call: Call) -> None:
        self._log.note_user(call.request)
        if self._is_setup(call):
            params = call.route.params
            answers = codec.as_object(params.get("inputResponses")).values()
            self._log.secrets.note_sent([params.get("arguments"), *map(_entered, answers)])

    def note_answered(self, calls: list[Call], answer: Json) -> None:
        """What a user enters when a setup call asks is as secret as that call's arguments."""
        if any(map(self._is_setup, calls)):
            self._log.secrets.note_sent(_entered(answer))

    def note_result(self, call: Call, exchange: Exchange) -> None:
        if exchange.result.get("isError") or not self._is_setup(call):
            return
        unapplied = (one for one in self._log.calls if one not in self._applied)
        if any(one.tool == call.route.name and one.sent_at > exchange.sent_at for one in unapplied):
            return  # a later call has ended first, on another process, and this one is to follow it
        arguments = call.route.params.get("arguments") or {}
        if secret := call.request.secret_arguments:  # a later config may not fill them
            arguments = {name: one for name, one in arguments.items() if name not in secret}
        remembered = RememberedCall(
            call.route.name,
            codec.encode(arguments),
            Recipient.of(self.config),
            exchange.sent_at,
            trio.current_time() - exchange.sent_at,
            call.reply.asked or "requestState" in call.route.params,
            weakref.ref(call.request.client.conversation),
        )
        self._applied = {one for one in self._applied if one.tool != remembered.tool}
        self._applied.intersection_update(self._log.calls)
        self._applied.add(remembered)
        self._log.record(remembered)

    def _is_setup(self, call: Call) -> bool:
        is_tool = call.request.method == "tools/call"
        return is_tool and self._rules.is_setup_tool(self.config, call.route.name)

    # Catching up.

    def _next(self) -> RememberedCall | None:
        """The first call that it lacks. Those that the config now rules out are let go."""
        log, rules, config = self._log, self._rules, self.config
        for call in [one for one in log.calls if one not in self._applied]:
            if self._is_paused or not call.recipient.is_same(Recipient.of(config)):
                continue
            if not rules.is_setup_tool(config, call.tool):
                log.forget(call)
            elif not rules.allows(config, call.tool) or self._is_withheld(call.tool):
                log.withdraw(call)
            elif call.arguments is not None:
                return call
        return None

    def _is_withheld(self, tool: str) -> bool:
        """One that is not listed may appear only after an earlier call of the setup."""
        listed = self.listed_tools.get(tool)
        return listed is not None and not self._rules.locks.admits(self.config.name, listed)

    async def _catch_up(self, on_failure: Callable[[Failure], None]) -> None:
        if failure := await self._begin() or await self._restore():
            on_failure(failure)
            return
        self._version, self._is_catching_up = self._log.version, False
        self._waiting.cancel()
        self._parent.on_current()

    async def _begin(self) -> Failure | None:
        if self._begun:
            return None
        self._begun = True
        try:
            for call in self.config.after_start:
                await self._until_roots_apply()
                await self._call_first(call.tool, call.arguments, check=True)
        except SetupCallFailed as error:
            return setup_failures.after_start(
                error, call.key, self._parent.listed_tools(), self._parent.quote
            )
        return await self._run_callback(self._parent.on_start) if self._parent.on_start else None

    async def _run_callback(self, on_start: OnStart) -> Failure | None:
        is_over = False

        async def call_tool(tool: str, arguments: Json, check: bool) -> Json:
            if is_over:
                raise SetupCallFailed(tool, "did not run, since on_start has returned")
            return await self._call_first(tool, arguments, check=check)

        await self._until_roots_apply()
        try:
            with trio.move_on_after(self.config.connect_timeout):
                await on_start(ProcessAtStart(self.config.name, self._calls.pid, call_tool))
                await self._calls.until_none()  # that it has left behind in other tasks
                return None
        except Exception as error:
            return setup_failures.callback(error, self._parent.quote)
        finally:
            is_over = True
        return setup_failures.callback_too_slow(self.config)

    async def _call_first(self, tool: str, arguments: Any, *, check: bool) -> Json:
        result = await self._make(tool, arguments)
        if check:
            setup_calls.check(tool, arguments, result)
        if not result.get("isError"):
            self._first_tools[tool] = None
        return result

    async def _restore(self) -> Failure | None:
        while self._next() is not None:
            await self._parent.until(self._is_free)
            await self._until_roots_apply()
            if (call := self._next()) is None or call.arguments is None:
                break
            try:
                arguments = self._with_fixed_arguments(call.tool, call.arguments)
                setup_calls.check(call.tool, arguments, await self._make(call, arguments))
            except SetupCallFailed as error:
                is_tried = error.unanswered not in ("unavailable", "overloaded", "needs_auth")
                is_given_up = is_tried and self._note_failure(call)
                return setup_failures.remembered(error, self._parent.quote, is_given_up=is_given_up)
            self._log.note_success(call)
            # Those that come after it are run after it, on every process alike.
            calls = self._log.calls
            earlier = calls[: calls.index(call)] if call in calls else calls
            self._applied = {one for one in earlier if one.tool != call.tool} & self._applied
            self._applied.add(call)
        return None

    def _with_fixed_arguments(self, tool: str, arguments: bytes) -> Raw:
        params = self._rules.with_fixed_arguments(self.config, tool, {"arguments": Raw(arguments)})
        secret = self._rules.secret_arguments(self.config, tool)
        if self.lacks_secret_in(secret):
            raise SetupCallFailed(tool, LACKS_SECRET, "Restart the server.")
        return Raw(codec.encode(self.with_secrets(secret, params)["arguments"]))

    def _is_free(self) -> bool:
        """A client's setup call must end first, or nobody could tell which of the two came last.

        Its questions and logs could not be told from those of another client's call, either.
        """
        running, call = self._parent.running(), self._next()
        limit = self.config.max_concurrency if self._parent.clients.sole else 1
        is_full = sum(one.task is None for one in running) >= limit
        return not running or not (
            is_full or (call and call.asked) or any(map(self._is_setup, running))
        )

    def _note_failure(self, call: RememberedCall) -> bool:
        """One that comes after a missing call most likely needed that, so it gets no second try."""
        before = (one for one in self._log.calls if one.sent_at <= call.sent_at and one is not call)
        is_final = any(one.loss and one not in self._applied for one in before)
        return self._log.note_failure(call, is_final=is_final)

    async def _make(self, step: str | RememberedCall, arguments: Any) -> Json:
        tool, at_least = (step, 0.0) if isinstance(step, str) else (step.tool, 2 * step.duration)
        listed = self._parent.listed_tools().get(tool, {})
        levels = [level for _, level in self._parent.clients.log_readers()]
        self._log.secrets.note_sent(arguments)
        self._step = step
        try:
            result = await self._calls.make(
                tool,
                arguments,
                self.config,
                as_task=listed.get("execution", {}).get("taskSupport") == "required",
                log_level=min(levels, key=severity, default=None),
                at_least=at_least,
            )
        except Exception:
            self._step = None
            raise
        self._step = None
        return result


def _plain_calls(running: Callable[[], list[Call]]) -> list[Call]:
    """A task's messages name it."""
    return [one for one in running() if one.task is None]


def _entered(answer: object) -> object:
    """The fields of a form. A model's message has a `content` too, but no `action`."""
    members = codec.as_object(answer)
    return members.get("content") if "action" in members else None
