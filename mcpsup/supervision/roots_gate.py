"""Holding a legacy server's calls back until it has the current roots.

Such a server asks for the roots a moment after its handshake, or after being told of a change, and
applies them a moment after the answer. A call in between would run in the wrong folder. It never
says that it is done, so these waits are all there is to go by. A modern server asks in each call.
"""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Final

import trio
from msgspec import Struct

from mcpsup.client.connection import Connection
from mcpsup.client.exchange import Exchange
from mcpsup.supervision.call_queue import CallQueue
from mcpsup.text import seconds

# How long a server gets to ask: if it is known to, if that is not known, and after a last ping.
SURE_WAIT: Final = 2
FIRST_WAIT: Final = 0.25
_BRIEF_WAIT: Final = 0.05
ANSWER_WAIT: Final = 10  # for the client
APPLY_WAIT: Final = 0.2
_PONG_WAIT: Final = 0.25


class RootsHistory(Struct):
    """When one server's processes have been seen to ask. None until that is known."""

    at_start: bool | None = None
    on_change: bool | None = None
    # One asked soon after its start, but during a call, which may have been the cause. This is how
    # long the next start waits to find that out, and 0 once it has.
    trial_wait: float | None = None

    def forget(self) -> None:
        self.at_start = self.on_change = self.trial_wait = None


class RootsGate:
    """Holds calls back until one process of a server has the current roots."""

    def __init__(
        self,
        connection: Connection,
        queue: CallQueue,
        roots_history: RootsHistory,
        has_roots: Callable[[], bool],
        on_open: Callable[[], None],
    ) -> None:
        self._connection = connection
        self._queue = queue
        self._roots_history = roots_history
        self._has_roots = has_roots
        self._on_open = on_open
        self._changed = trio.lowlevel.ParkingLot()
        self._is_settling = True
        self._is_released = False
        self._matters = has_roots()  # no call need wait for an empty list at the start
        # Its questions.
        self._ready_at = math.inf
        self._has_asked = False
        self._asks_at_start = False  # the history forgets at a reload, which this may outlive
        self._asked = trio.Event()
        self._unanswered = 0
        self._was_refused = False  # the latest got no answer
        # Changes of the roots.
        self._must_tell = self._was_told = False
        self._is_outdated = False  # ours have changed since it last asked

    def is_closed(self) -> bool:
        return self._is_settling and self._matters and (self._is_offered or self._is_outdated)

    def on_change(self, *, is_ours: bool) -> None:
        """Our own roots are enforced. Of a change in a client's, a server is only told."""
        if self._is_released or self._connection.modern:
            return
        if self._is_offered or self._has_roots():
            self._must_tell = self._is_settling = self._matters = True
            self._is_outdated |= is_ours
            self._changed.unpark_all()

    async def until_open(self) -> None:
        while self.is_closed():
            await self._changed.park()

    def release(self) -> None:
        """This process will get no more calls, so nobody need wait for it."""
        self._is_released, self._matters = True, False
        self._changed.unpark_all()

    @contextlib.contextmanager
    def asking(self, *, in_call: bool) -> Iterator[None]:
        """Around each `roots/list`."""
        roots_history, age = self._roots_history, trio.current_time() - self._ready_at
        is_early, self._has_asked = not self._has_asked and age < SURE_WAIT, True
        if not in_call or self._is_settling:
            self._is_settling = True
            if is_early and self._was_told:  # either may have been the cause
                roots_history.at_start, roots_history.on_change = (
                    True,
                    roots_history.on_change or None,
                )
            elif not self._was_told:
                roots_history.at_start = True
            else:
                roots_history.on_change = True
        elif is_early and roots_history.trial_wait is None:
            roots_history.trial_wait = FIRST_WAIT + 1.5 * age
        self._asks_at_start |= bool(roots_history.at_start)
        self._asked.set()
        self._unanswered += 1
        self._was_refused, self._is_outdated = True, False
        self._changed.unpark_all()
        try:
            yield
            self._was_refused = False
        finally:
            self._unanswered -= 1
            self._changed.unpark_all()

    async def run(self, needs_call: Callable[[], bool]) -> None:
        """From the first listing on. Returns, closed, if only a new process would get the roots.

        `needs_call()` says that the client can be asked only during a call.
        """
        self._ready_at = trio.current_time()
        if self._is_offered:
            await self._settle_start()
        while not (self._is_outdated and self._cannot_learn):
            if self._asked.is_set():
                await self._wait_until_applied(needs_call)
            elif self._must_tell and self._is_offered:
                await self._tell_of_change()
            else:
                self._is_settling = self._is_outdated = False
                self._changed.unpark_all()
                self._on_open()
                while not self._is_settling:
                    self._asked = trio.Event()  # a question during a call holds no other call back
                    await self._changed.park()

    @property
    def _is_offered(self) -> bool:
        return not self._connection.modern and "roots" in self._connection.offered

    @property
    def _cannot_learn(self) -> bool:
        """It was never offered roots, or it took them at its start and has ignored a change."""
        asks_at_start = self._roots_history.at_start or self._asks_at_start
        has_ignored = asks_at_start and not self._must_tell
        return not self._connection.modern and bool(has_ignored or not self._is_offered)

    async def _settle_start(self) -> None:
        roots_history = self._roots_history
        if self._matters and (roots_history.at_start is not False or roots_history.trial_wait):
            patience = (
                SURE_WAIT if roots_history.at_start else roots_history.trial_wait or FIRST_WAIT
            )
            if await self._stays_silent(patience, usually_asks=bool(roots_history.at_start)):
                roots_history.at_start, roots_history.trial_wait = (
                    False,
                    roots_history.trial_wait and 0,
                )
        if self._matters and roots_history.on_change and not self._has_asked:
            self._must_tell = True  # it asks only when told

    async def _tell_of_change(self) -> None:
        roots_history, self._must_tell, self._was_told = self._roots_history, False, True
        self._connection.notify("notifications/roots/list_changed")
        is_new = (
            roots_history.at_start is None and trio.current_time() < self._ready_at + FIRST_WAIT
        )
        is_likely = (
            is_new or self._has_asked or bool(roots_history.at_start or roots_history.on_change)
        )
        if roots_history.on_change is not False and (is_likely or not self._queue.running):
            await self._catch_up(past_calls=True)
            patience = SURE_WAIT if roots_history.on_change else FIRST_WAIT
            if await self._stays_silent(patience, usually_asks=bool(roots_history.on_change)):
                roots_history.on_change = False

    async def _wait_until_applied(self, needs_call: Callable[[], bool]) -> None:
        """Wait until the answer has been given and applied."""
        if needs_call():
            await self._queue.until(lambda: self._queue.next_waiting)
            if self._was_refused and not self._unanswered and not self._was_told:
                self._must_tell = True  # it gave up before there was a call
        self._asked = trio.Event()
        began = trio.current_time()
        while self._unanswered and (left := self._answer_time_left(began)) > 0:
            with trio.move_on_after(left):
                await self._changed.park()
        if self._unanswered:
            self._connection.warn(
                f"the client has not given its roots in {seconds(ANSWER_WAIT)}; calls go on"
            )
        elif self._matters and not self._was_refused:
            await self._catch_up()
            await trio.sleep(APPLY_WAIT)

    def _answer_time_left(self, since: float) -> float:
        """For the client's answer. It runs out only while a call is waiting."""
        now, call = trio.current_time(), self._queue.next_waiting
        return max(since, call.request.created if call else now) + ANSWER_WAIT - now

    async def _stays_silent(self, patience: float, *, usually_asks: bool) -> bool:
        """Whether it has shown that it does not ask. One that merely stands still has not."""
        if await self._asks_within(patience):
            return False
        is_awake = await self._catch_up()
        return not await self._asks_within(_BRIEF_WAIT) and (is_awake or not usually_asks)

    async def _asks_within(self, patience: float) -> bool:
        with trio.move_on_after(patience):
            await self._asked.wait()
        return self._asked.is_set()

    async def _catch_up(self, *, past_calls: bool = False) -> bool:
        """Wait until it has read all that was sent so far. False if it ignores the ping.

        With `past_calls`, one that reads ahead of a long call is also waited for, unless it asks.
        """
        answered, is_free = trio.Event(), False
        self._connection.start(ping := Exchange("ping", {}, lambda _: answered.set()))
        try:
            while not (answered.is_set() or is_free):
                is_busy = past_calls and self._queue.running and not self._asked.is_set()
                is_free = self._connection.was_read(ping) and not is_busy
                with trio.move_on_after(_PONG_WAIT):
                    await answered.wait()
        finally:
            self._connection.abandon(ping)
        return answered.is_set()
