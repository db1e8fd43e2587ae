"""Sharing calls among a server's replicas."""

import contextlib
from collections.abc import Iterator
from typing import Final

from mcpsup.observe.states import COMING_UP, State
from mcpsup.supervision import messages
from mcpsup.supervision.call import Call
from mcpsup.supervision.child import Child
from mcpsup.supervision.lifecycle import events, phases
from mcpsup.supervision.request import CallRequest

_MAX_OPEN_QUESTIONS: Final = 10_000


class Balancer:
    """Gives each call to the least busy replica, and a call that waits to the first with room.

    A task stays with its process. So does the answer to a modern server's question, since an SDK
    may sign its `requestState` with a key that only that process has.
    """

    def __init__(self, replicas: list[Child]) -> None:
        self._replicas = replicas
        self._askers: dict[int, Child] = {}  # by the hash of what the answer will carry
        self._pauses = 0

    def choose(self, request: CallRequest) -> Child | None:
        """None if none takes calls."""
        if (asker := self._asker(request)) is not None:
            return asker
        best = self._least_busy()
        if best is None or best.queue.busyness:
            self._wake_idle()
        return best or min(self._taking_calls(), key=_load, default=None)

    def on_handled(self, child: Child, message: messages.ChildMessage) -> None:
        if isinstance(message, messages.Answered):
            request, result = message.exchange.caller.request, message.exchange.result
            if result.get("resultType") == "input_required":
                self._askers[_question_key(request, result.get("requestState"))] = child
                if len(self._askers) > _MAX_OPEN_QUESTIONS:
                    del self._askers[next(iter(self._askers))]
        self.balance()

    def balance(self) -> None:
        if self._pauses or len(self._replicas) == 1:
            return
        with self._held():
            while waiting := self._oldest_movable():
                free = (one for one in self._ready() if not one.queue.waiting)
                taker = min((one for one in free if one.queue.has_room), key=_load, default=None)
                if taker is None:
                    return
                giver, call = waiting
                taker.admit(giver.queue.give_up(call))

    def rescue(self, child: Child, *, is_leaving: bool = False) -> None:
        """It takes no calls any more, so those that wait for it go to the others."""
        if self._pauses and not is_leaving:
            return
        with self._held():
            if any(one is not child for one in self._taking_calls()):
                for submit in child.queue.hand_over(lambda call: is_leaving or call.task is None):
                    others = (one for one in self._taking_calls() if one is not child)
                    (self._least_busy() or min(others, key=_load)).admit(submit)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        with self._held():
            yield
        self.balance()

    @contextlib.contextmanager
    def _held(self) -> Iterator[None]:
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1

    def _least_busy(self) -> Child | None:
        """Of those that can send now, or else of those that are ready."""
        ready = self._ready()
        return min([one for one in ready if one.queue.has_room] or ready, key=_load, default=None)

    def _ready(self) -> list[Child]:
        """Without those that lack a setup call which another has, as after a one-time code."""
        lacking = {
            one: one.worker.setup.lacking for one in self._replicas if _is_open(one) and one.worker
        }
        least = min(lacking.values(), default=0)
        return [one for one, count in lacking.items() if count == least]

    def _taking_calls(self) -> list[Child]:
        return [one for one in self._replicas if one.takes_calls]

    def _wake_idle(self) -> None:
        for child in list(self._replicas):
            if child.state is State.IDLE or child.state in COMING_UP:
                child.step(events.Wake())

    def _oldest_movable(self) -> tuple[Child, Call] | None:
        found = [
            (child, call)
            for child in self._replicas
            if child.queue.waiting and (call := child.queue.first_waiting(self._is_movable))
        ]
        return min(found, key=lambda pair: pair[1].request.created, default=None)

    def _is_movable(self, call: Call) -> bool:
        return call.task is None and self._asker(call.request) is None

    def _asker(self, request: CallRequest) -> Child | None:
        params = request.params
        if "requestState" not in params and "inputResponses" not in params:
            return None
        asker = self._askers.get(_question_key(request, params.get("requestState")))
        return asker if asker in self._replicas and asker and _is_open(asker) else None


def _is_open(child: Child) -> bool:
    return isinstance(child.phase, phases.Ready)


def _load(child: Child) -> tuple[int, float]:
    """Among equals, the one that has rested longest."""
    return child.queue.busyness, child.queue.last_used


def _question_key(request: CallRequest, state: object) -> int:
    return hash((request.method, request.target, state if isinstance(state, str) else None))
