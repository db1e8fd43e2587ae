"""`restart.overlap`: children are replaced by ones that have come up beside them, or not at all."""

import math
from collections.abc import Callable
from typing import Final

import attrs
import trio
from msgspec import Struct, field

from mcpsup.config.model import ServerConfig
from mcpsup.observe.events import Warned
from mcpsup.observe.states import State
from mcpsup.protocol.revisions import Kind
from mcpsup.supervision.child import Child
from mcpsup.supervision.context import Context
from mcpsup.supervision.lifecycle import events
from mcpsup.supervision.list_refresher import Refresh
from mcpsup.transports.base import Failure

_FIRST_PROBE: Final = 0.2  # in place of `health.interval`


class _Replacement(Struct):
    """A successor's start. Until it has taken over, no call or list of its own is used."""

    old: Child
    config: ServerConfig
    drain: bool  # whether the old one's running calls may finish
    lists: dict[Kind, Refresh] = field(default_factory=dict)


class Overlap:
    """Keeps the successors of one pool's members. They take over together, or none does."""

    def __init__(
        self,
        context: Context,
        new_child: Callable[[ServerConfig], Child],
        let_go: Callable[[Child, events.Retire], None],
    ) -> None:
        self._context = context
        self._new_child = new_child
        self._let_go = let_go
        self._memory_retry_at = -math.inf
        self._shown: Failure | None = None  # in the status, until a replacement succeeds
        self.successors: dict[Child, _Replacement] = {}
        self.failure: Failure | None = None  # of the latest replacement

    def begin(self, old: Child, config: ServerConfig, *, drain: bool) -> None:
        """One that is already on its way may have read files that have changed since."""
        self.cancel(old)
        new = self._new_child(_on_trial(config))
        new.events.role = ", ".join(filter(None, (old.events.role, "replacement")))
        new.events.shows_states = False
        if config.launch == old.config.launch:
            new.negotiator = attrs.evolve(old.negotiator)
        elif old.negotiator.may_speak("modern"):
            new.negotiator.note_modern()
            if not old.negotiator.may_speak("legacy"):  # to try it again, calls would have to wait
                new.negotiator.rule_out("legacy")
        self.successors[new], self.failure = _Replacement(old, config, drain), None
        stays_lazy = old.state is State.IDLE and config.start == "lazy"
        new.step(events.Configured() if stays_lazy else events.Start())

    def begin_for_memory(self, old: Child, cause: str) -> None:
        """After one that has failed, the next waits for the cooldown."""
        if self._successor_of(old) is None and trio.current_time() >= self._memory_retry_at:
            old.last_failure = Failure(cause=cause)
            self._warn(old, f"{cause}; starting its replacement")
            self.begin(old, old.config, drain=True)

    def reconfigure(self, old: Child, config: ServerConfig) -> None:
        """For a change that needs no replacement of its own. One that is under way goes on."""
        new = self._successor_of(old)
        if new is not None and config.launch == new.config.launch == old.config.launch:
            self.successors[new].config = config
            new.reconfigure(_on_trial(config))
        if config.is_off or (new is not None and self.successors[new].config is not config):
            self.cancel(old)
        old.reconfigure(config)

    def cancel(self, old: Child) -> None:
        if (new := self._successor_of(old)) is not None:
            del self.successors[new]
            self._let_go(new, events.Retire("none"))

    def cancel_all(self) -> None:
        successors, self.successors = self.successors, {}
        for new in successors:
            self._let_go(new, events.Retire("none"))

    def hold(self, new: Child, refresh: Refresh) -> None:
        if new in self.successors and refresh.items is not None:
            self.successors[new].lists[refresh.kind] = refresh

    def review(self) -> list[tuple[Child, Child]]:
        """Returns each old child with its successor, once all are ready to take over."""
        if failed := next((one for one in self.successors if _has_failed(one)), None):
            old = self.successors[failed].old
            self.failure = failure = failed.last_failure or Failure(cause="was not used in time")
            cause = f"its replacement {failure.cause}, so it goes on as it was"
            self._shown = old.last_failure = attrs.evolve(failure, cause=cause)
            self._memory_retry_at = trio.current_time() + old.config.restart.cooldown
            self._warn(old, "its replacement did not come up, so it goes on as it was")
            self.cancel_all()
        if not all(map(_has_proved_itself, self.successors)):
            return []
        return [(one.old, new) for new, one in self.successors.items()]

    def take_over(self, old: Child, new: Child, publish: Callable[[Refresh], None]) -> None:
        replacement = self.successors.pop(new)
        for kind, held in replacement.lists.items():
            publish(Refresh(kind, items=held.items))
        self._context.cache.forget(old.config.name)
        new.reconfigure(replacement.config)
        new.succeed(old)
        if new.last_failure is self._shown:
            new.last_failure = None
        for submit in old.queue.hand_over(lambda call: True):
            new.admit(submit)
        self._let_go(old, events.Retire("running" if replacement.drain else "none"))

    def _successor_of(self, old: Child) -> Child | None:
        return next((new for new, one in self.successors.items() if one.old is old), None)

    def _warn(self, child: Child, message: str) -> None:
        self._context.emit(Warned(server=child.config.name, message=message))


def _on_trial(config: ServerConfig) -> ServerConfig:
    """It gets one start, and its health tool is called at once."""
    health = config.health
    return attrs.evolve(
        config,
        standby=False,
        idle_stop=None,
        max_memory=None,
        restart=attrs.evolve(config.restart, policy="never"),
        health=attrs.evolve(health, interval=_FIRST_PROBE) if health.tool else health,
    )


def _has_failed(new: Child) -> bool:
    is_unstarted = new.state is State.STOPPED and new.last_failure is None
    return not is_unstarted and new.state not in (State.STARTING, State.READY, State.RESTARTING)


def _has_proved_itself(new: Child) -> bool:
    """A client that gives its roots only with a call would keep it waiting for ever."""
    if new.state is not State.READY or new.worker is None:
        return False
    return new.clients.asks_roots_in_calls or new.worker.is_known_to_work
