"""Calling `health.tool`, to find a server that answers but can no longer do its work.

`hangs.py` takes any message for a sign of life. Here only the tool's own answer counts, so the
tool is called once an interval whatever else goes on. The call goes straight to the connection:
to the queue, the statistics and the clients it does not exist.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Final, Protocol

import trio

from mcpsup.auth.masking import Masker
from mcpsup.client.connection import Connection
from mcpsup.client.exchange import Exchange, ignore
from mcpsup.config.model import ServerConfig, ToolCall
from mcpsup.errors import ServerError
from mcpsup.protocol import methods
from mcpsup.protocol.messages import INTERNAL_ERROR
from mcpsup.supervision import worker_failures
from mcpsup.supervision.call_queue import CallQueue
from mcpsup.supervision.health import error_matching
from mcpsup.supervision.health.hangs import is_set_after, is_set_within
from mcpsup.supervision.health.session_work import Calls
from mcpsup.text import seconds, summary
from mcpsup.transports.base import Failure, Unanswered

_NOBODY_TO_ASK: Final = "it asked a question, and a probe has nobody to ask"


class Owner(Protocol):
    """The worker whose server is probed."""

    async def until_set_up(self) -> None: ...

    def quote(self, text: str) -> str: ...

    def on_miss(self, method: str) -> None: ...

    def on_drained(self) -> None: ...

    def calls_elsewhere(self) -> Calls: ...


class ToolProbe:
    """Probes one process. It keeps its count and its schedule when its monitor is restarted."""

    def __init__(self, owner: Owner, connection: Connection, queue: CallQueue) -> None:
        self._owner = owner
        self._connection = connection
        self._queue = queue
        self._last_probe = trio.current_time()
        self._misses = 0
        self._slots = math.inf  # `maxConcurrency`, while a probe needs one of them
        self._timeout = 0.0
        self._exchange: Exchange | None = None  # while a probe is open
        self._ended = trio.Event()
        # What the tool has been seen to do, for the messages that may as well be a call's.
        self._asks = False
        self._logs: bool | None = None
        self._may_have_logged = False  # during the open probe
        self.has_passed = False

    async def until_failed(self, config: ServerConfig) -> Failure:
        health = config.health
        assert health.tool is not None
        while True:
            pause = min(health.interval, health.timeout) if self._misses else health.interval
            await trio.sleep_until(self._last_probe + pause)
            await self._owner.until_set_up()
            probe = await self._call(health.tool, config)
            if _is_no_verdict(probe):
                continue
            if probe.is_done and probe.error is None and not error_matching.is_error_result(probe):
                self._misses, had_passed, self.has_passed = 0, self.has_passed, True
                if not had_passed:  # a successor's takeover waits for that
                    self._owner.on_drained()
                continue
            self._misses += 1
            self._owner.on_miss(probe.method)
            if pattern := error_matching.matching_pattern(config.restart.on_error, probe):
                return worker_failures.gave_named_error(health.tool.tool, pattern)
            if self._misses >= health.failures:
                last = self._describe(probe, health.tool)
                return worker_failures.failed_probes(health.tool.tool, self._misses, last)

    def has_last_slot(self) -> bool:
        """Whether one more call would take the place that a probe needs."""
        return self._running() + 1 >= self._slots

    # What the server sends while a probe is open.

    def withholds(self, method: str, about: Exchange | None) -> bool:
        """Whether a notification may be the probe's own, so that no client is to get it."""
        if not methods.is_private(method) or not self._may_concern(about):
            return False
        self._may_have_logged = True
        if about is not None or not self._has_callers():
            self._logs = True
        return self._logs is not False

    async def refuse_own_question(self, about: Exchange | None) -> None:
        """Raises ServerError if a question is the probe's. One that outlasts the probe is not."""
        if not self._may_concern(about):
            return
        assert self._exchange is not None
        probe, ended = self._exchange, self._ended
        if about is not None or not self._has_callers():
            self._asks = True
        elif not self._asks:
            with trio.move_on_after(self._timeout):
                await ended.wait()
            # The server may keep the probe waiting until an earlier call has had its answer.
            if probe.is_done or any(id < probe.id for id in self._work()):
                return
        raise ServerError(INTERNAL_ERROR, _NOBODY_TO_ASK)

    def _may_concern(self, about: Exchange | None) -> bool:
        if (probe := self._exchange) is None or probe.is_done:
            return False
        return about is probe if about is not None else self._connection.was_read(probe)

    def _has_callers(self) -> bool:
        return self._queue.sent is not None and bool(self._queue.sent.causes().clients)

    # One probe.

    async def _call(self, tool: ToolCall, config: ServerConfig) -> Exchange:
        """Returns the exchange, which is not done if the answer came too late."""
        connection, ended = self._connection, trio.Event()
        params = {"name": tool.tool, "arguments": dict(tool.arguments)}
        probe = Exchange("tools/call", params, lambda _: ended.set())
        self._slots, self._timeout = config.max_concurrency, config.health.timeout
        try:
            await self._queue.until(lambda: self._running() < config.max_concurrency)
            await self._stop_if_closed()
            self._exchange, self._ended, self._may_have_logged = probe, ended, False
            self._last_probe = trio.current_time()
            connection.start(probe)
            others = (elsewhere := self._owner.calls_elsewhere)()
            if not (
                await self._is_answered_in_time(probe)
                or await is_set_after(ended, others, elsewhere, self._timeout)
            ):
                await self._until_heard_from(probe)
        except TypeError:
            probe.fail(Unanswered("bad_reply", "its arguments are not JSON"))
        finally:
            connection.abandon(probe, reason="timed out" if config.forward_cancel else None)
            ended.set()
            self._exchange, self._slots = None, math.inf
            if self._queue.waiting:
                self._owner.on_drained()
        await self._stop_if_closed()
        if probe.is_done and not self._may_have_logged and self._logs is None:
            self._logs = False
        return probe

    async def _is_answered_in_time(self, probe: Exchange) -> bool:
        """The probe has a whole timeout after the calls that it may have had to wait for.

        Those are the earlier ones and one later one, which may have overtaken it. If all later
        ones counted, a stream of calls would put the verdict off for ever.
        """
        last, has_waited = probe.id, False
        while True:
            is_behind = any(id <= last for id in self._work())
            if await is_set_within(self._ended, self._timeout, self._timeout):
                return True
            if not is_behind:
                if has_waited or not (later := self._work()):
                    return False
                last, has_waited = min(later), True

    async def _until_heard_from(self, probe: Exchange) -> None:
        """A server that says nothing at all is hung, which is for the health monitor to find."""
        connection = self._connection
        await self._stop_if_closed()
        if (heard := connection.last_heard) > probe.sent_at:
            return
        connection.start(ping := Exchange(connection.probe_method, {}, ignore))
        try:
            while connection.last_heard == heard:
                await trio.sleep(self._timeout / 20)
        finally:
            connection.abandon(ping)

    async def _stop_if_closed(self) -> None:
        """The worker's end is on its way to the actor, which then cancels this."""
        if self._connection.is_closed:
            await trio.sleep_forever()
        await trio.lowlevel.checkpoint_if_cancelled()

    def _running(self) -> int:
        return self._queue.sent.load if self._queue.sent else 0

    def _work(self) -> set[int]:
        """The ids of the calls that the server has yet to get through. A task has no end."""
        if (sent := self._queue.sent) is None:
            return set()
        ids = {*sent.work(), *(one.id for one in sent.running.values())}
        return ids - {sent.running[call].id for call in sent.held_tasks}

    def _describe(self, probe: Exchange, tool: ToolCall) -> str:
        if not probe.is_done:
            return f"no answer within {seconds(self._timeout)}"
        text = str(probe.error or " ".join(error_matching.error_texts(probe)))[:10_000]
        masked = Masker(list(_strings(tool.arguments)), ())(text)  # they may be passwords
        return summary(self._owner.quote(" ".join(masked.split())), 300) or "it reported an error"


def _is_no_verdict(probe: Exchange) -> bool:
    """A remote server that limits its rate or wants a login is not broken."""
    error = probe.error
    return isinstance(error, Unanswered) and error.kind in ("unavailable", "needs_auth")


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list):
        for member in value.values() if isinstance(value, Mapping) else value:
            yield from _strings(member)
