"""Several sessions with the one process of a local HTTP server.

The shared child is the *owner*: it starts and ends the process, and alone counts and reports its
crashes. The child of a client's own pool, or of the other era's, is a *guest*, which only connects.

    The owner                 A guest
    is starting               waits, and its calls with it
    is ready                  connects, and keeps the owner from going idle
    is to end the process     finishes its running calls and leaves, which the owner waits for
    has no process            is idle. A call wakes the owner, or gets the owner's refusal.
"""

from typing import Protocol

import attrs
import trio
from msgspec.structs import replace

from mcpsup.config.model import ServerConfig
from mcpsup.errors import Error
from mcpsup.observe.states import RUNNING, TAKES_CALLS, State
from mcpsup.supervision.call_queue import CallQueue
from mcpsup.supervision.lifecycle import events, phases
from mcpsup.supervision.sent_calls import oldest
from mcpsup.supervision.subscriptions import Subscriptions
from mcpsup.supervision.worker import Worker
from mcpsup.transports.base import CallInFlight


class Child(Protocol):
    """What an owner and its guests need of each other."""

    config: ServerConfig
    phase: phases.Phase
    state: State
    worker: Worker | None
    queue: CallQueue
    subscriptions: Subscriptions

    def step(self, event: events.Event) -> None: ...

    def refusal(self) -> Error: ...

    def why_not_ready(self) -> str: ...

    def resume(self) -> None: ...

    def check_drained(self) -> None: ...

    def restart_monitors(self) -> None: ...


def as_guest(config: ServerConfig) -> ServerConfig:
    """For a further pool of a server. What concerns a local HTTP process is left to its owner."""
    if not config.is_local_http:
        return config
    return attrs.evolve(
        config,
        is_guest=True,
        start="eager",
        idle_stop=None,
        max_memory=None,
        before_stop="",
        restart=attrs.evolve(config.restart, fallback=False),
    )


class Guests:
    """Keeps the guests of one server in step with their owner. Other servers have neither."""

    def __init__(self) -> None:
        self.owner: Child | None = None
        # With the owner's worker at the time of each one's latest launch.
        self._guests: dict[Child, Worker | None] = {}
        self._dying: Worker | None = None  # the owner's, though only a guest knows it yet
        self._cut_off: tuple[CallInFlight, ...] = ()  # the calls of the guests that know it
        self._broken: Worker | None = None  # the owner's, when a session found its process so

    @property
    def is_broken(self) -> bool:
        """Whether no session is to send to the process any more."""
        return self._broken is not None and self._broken is self._owners_worker

    @property
    def _owners_worker(self) -> Worker | None:
        return self.owner.worker if self.owner else None

    def may_launch(self, child: Child) -> bool:
        if not child.config.is_guest:
            return True
        owner = self.owner
        return owner is not None and _is_serving(owner) and owner.worker is not self._dying

    def hold_up(self, child: Child) -> bool:
        """Whether this is the owner, and a guest is still connected to its process."""
        return child is self.owner and any(guest.worker for guest in self._guests)

    def speaker_for(self, child: Child) -> Child:
        """The one that can say why this child's calls are not sent."""
        return child if self.may_launch(child) or self.owner is None else self.owner

    def is_owner_silent_since(self, time: float) -> bool:
        """If so, the whole process may hang, which is for the owner to find."""
        owners = self._owners_worker
        return bool(owners and owners.connection and owners.connection.last_heard < time)

    def in_flight(self, child: Child, ended: Worker) -> tuple[CallInFlight, ...]:
        """The calls that a worker's end cuts off. The owner reports those of its guests too."""
        guests = [one for one, worker in self._guests.items() if worker is ended]
        sent = filter(None, (one.queue.sent for one in (child, *guests)))
        earlier = self._cut_off if self._dying is ended else ()
        return oldest([*earlier, *(call for one in sent for call in one.in_flight())])

    # What children tell it.

    def on_launch(self, child: Child) -> None:
        if child.config.is_guest:
            self._guests[child] = self._owners_worker

    def on_process_gone(self, guest: Child, calls: tuple[CallInFlight, ...]) -> None:
        if self._guests.get(guest) is self._owners_worker:
            earlier = self._cut_off if self._dying is self._owners_worker else ()
            self._dying, self._cut_off = self._owners_worker, oldest([*earlier, *calls])

    def on_call(self) -> None:
        owner = self.owner
        if owner is not None and (_is_for_lists(owner) or not _is_serving(owner)):
            owner.step(events.Wake())

    def note_broken(self) -> None:
        """At once, since other sessions' calls may be ahead of the verdict in the mailbox."""
        if self.owner is not None and self.owner.config.is_local_http and _is_serving(self.owner):
            self._broken = self.owner.worker

    def pass_on(self, child: Child, verdict: events.Broken | events.Outdated) -> None:
        """A guest's finding that the process is broken is for the owner, if that has a session."""
        owner = self.owner if child.config.is_guest else None
        is_its_own = isinstance(verdict, events.Outdated) or verdict.is_session_only
        if is_its_own or owner is None or not _is_serving(owner):
            child.step(verdict)
            return
        assert isinstance(verdict, events.Broken)
        assert owner.worker is not None and owner.worker.ready_at is not None
        uptime = None if verdict.uptime is None else verdict.now - owner.worker.ready_at
        owner.step(replace(verdict, uptime=uptime))

    def note_use(self, guest: Child) -> None:
        """The idle and memory monitors read the owner's queue."""
        if self.owner is not None and guest.queue.sent is not None:
            queue = self.owner.queue
            queue.served |= guest.queue.served
            queue.last_used = max(queue.last_used, guest.queue.last_used)

    def are_in_use(self, child: Child) -> bool:
        """Whether this is the owner, and it must not go idle. Its idle time then begins anew."""
        if is_used := child is self.owner and any(map(_is_in_use, self._guests)):
            child.queue.last_used = trio.current_time()
        return is_used

    def on_change(self, child: Child) -> None:
        if child.config.is_guest or child in self._guests:
            self._on_guest_change(child)
        elif child.config.is_local_http or child is self.owner:
            self.owner = child
            for guest in list(self._guests):
                self._lead(guest, child)
                guest.resume()

    def _lead(self, guest: Child, owner: Child) -> None:
        phase = owner.phase
        is_ending = isinstance(phase, phases.DrainingRunning | phases.Stopping)
        if is_ending or owner.state not in RUNNING:
            drain = not isinstance(phase, phases.Stopping)
            guest.step(events.Evicted(drain=drain, rejoins=owner.state in RUNNING))
            self._refuse_calls(guest, owner)
        elif not isinstance(phase, phases.DrainingAll):  # the guests have been told the same
            guest.step(events.Start())
        if isinstance(guest.phase, phases.Waiting):
            guest.restart_monitors()

    def _on_guest_change(self, guest: Child) -> None:
        self._guests.setdefault(guest, None)
        if guest.worker is None and (
            isinstance(guest.phase, phases.Retired) or not guest.config.is_guest
        ):
            del self._guests[guest]
        if (owner := self.owner) is None:
            return
        if guest.config.is_guest and isinstance(phases.goal(guest.phase), phases.Waiting):
            if owner.state is State.IDLE:
                owner.step(events.Wake())
            elif owner.state not in RUNNING and guest.worker is None:
                guest.step(events.Evicted(drain=True, rejoins=False))
        self._refuse_calls(guest, owner)
        owner.check_drained()

    def _refuse_calls(self, guest: Child, owner: Child) -> None:
        if guest.config.is_guest and owner.state not in TAKES_CALLS:
            guest.queue.refuse_waiting(owner.refusal)


def _is_serving(child: Child) -> bool:
    phase = child.phase
    serving = phase.serving if isinstance(phase, phases.DrainingAll) else phase
    return isinstance(serving, phases.Ready) and child.worker is not None


def _is_for_lists(owner: Child) -> bool:
    attempt = phases.attempt_of(owner.phase)
    return attempt is not None and attempt.list_only


def _is_in_use(guest: Child) -> bool:
    """A subscriber is a user too, and a cancelled call may still be at work."""
    queue = guest.queue
    is_at_work = queue.sent is not None and bool(queue.sent.causes().clients)
    return not queue.is_empty or is_at_work or guest.subscriptions.has_subscribers
