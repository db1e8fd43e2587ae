"""Serving the clients of a shared server that speaks both eras, each in its own.

The first request to a process decides its era for good. So the shared pool is opened again if the
only clients so far are of the other era. Once there are clients of both, a second pool serves
those that the first does not. If that cannot start, the first serves all, and mcpsup translates.
"""

from collections.abc import Callable

import attrs

from mcpsup.config.model import ServerConfig
from mcpsup.observe.states import State
from mcpsup.protocol.revisions import Era
from mcpsup.supervision.lifecycle import events
from mcpsup.supervision.pools.guests import as_guest
from mcpsup.supervision.pools.pool import Pool


class Eras:
    """Decides the era of the shared pool, and whether there is a second one."""

    def __init__(self, shared: Pool, new: Callable[[ServerConfig], Pool]) -> None:
        self._shared = shared
        self._new = new
        self._has_given_up = False
        self.met: set[Era] = set()
        self.second: Pool | None = None

    def pool_for(self, era: Era) -> Pool:
        second = self.second
        return second if second is not None and second.config.protocol == era else self._shared

    def meet(self, era: Era, *, is_call: bool) -> None:
        state = self._shared.lead.state
        if is_call and state is State.IDLE and self.second is None:
            self.met.clear()  # it has no process, so the next may as well be this client's
        self.met.add(era)
        self.arrange(may_start=state is State.READY)

    def modern_pool(self) -> Pool | None:
        """For a tool that a server of both eras runs only as a modern task, as FastMCP does."""
        shared = self._shared
        self._note_modern()
        is_possible = shared.lead.negotiator.may_speak("modern") and not shared.config.stateful
        if (
            self.second is None
            and is_possible
            and not self._has_given_up
            and shared.lead.takes_calls
        ):
            self._start_second("modern")
        return None if (pool := self.pool_for("modern")) is shared else pool

    def arrange(self, *, may_start: bool) -> None:
        """A second pool must not start beside one that is crashing, or at rest."""
        shared, opened = self._shared, self._shared.lead.negotiator.era
        if self.second is not None or shared.clients.sole is not None or shared.config.stateful:
            return
        if opened is None:
            shared.clients.era = "modern" if self.met == {"modern"} else "legacy"
            return
        other: Era = "legacy" if opened == "modern" else "modern"
        if other not in self.met or not shared.lead.negotiator.may_speak(other):
            shared.clients.era = opened  # so that it is the same after a restart
            return
        if opened not in self.met:
            if shared.clients.era != other:
                shared.clients.era = other
                for child in shared:
                    child.negotiator.forget_era()
            shared.reopen()
        elif may_start and shared.lead.takes_calls and not self._has_given_up:
            shared.clients.era = opened
            self._start_second(other)

    def _start_second(self, era: Era) -> None:
        self.second = self._new(in_era(self._shared.working_config, era))
        self.second.step(events.Start())
        self.second.config = in_era(self._shared.config, era)

    def drop_second(self) -> Pool | None:
        """No other is started until `try_again`, nor ever if the server has refused its era."""
        second, self.second = self.second, None
        if second is not None and any(one.negotiator.was_refused for one in second):
            is_modern = second.config.protocol == "modern"
            for child in self._shared:
                child.negotiator.rule_out("modern" if is_modern else "legacy")
        self._has_given_up |= second is not None
        return second

    def on_relaunch(self) -> None:
        self.try_again()
        if self.second is not None:
            self._note_modern()

    def _note_modern(self) -> None:
        for child in self._shared:
            child.negotiator.note_modern()

    def try_again(self) -> None:
        self._has_given_up = False


def in_era(config: ServerConfig, era: str) -> ServerConfig:
    return as_guest(attrs.evolve(config, protocol=era, standby=False))
