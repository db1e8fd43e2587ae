"""The children that serve the same clients: one, or several replicas, and their successors."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import Final

from msgspec import Struct
from msgspec.structs import replace

from mcpsup.client.handshake import ServerInfo
from mcpsup.config.model import ServerConfig
from mcpsup.observe.states import RUNNING, TAKES_CALLS, State
from mcpsup.supervision import messages
from mcpsup.supervision.child import Child, ChildContext, ChildOwner
from mcpsup.supervision.client_registry import ClientRegistry
from mcpsup.supervision.context import Context
from mcpsup.supervision.lifecycle import events, phases
from mcpsup.supervision.list_refresher import Refresh
from mcpsup.supervision.pools.balancer import Balancer
from mcpsup.supervision.pools.overlap import Overlap
from mcpsup.supervision.request import CallRequest
from mcpsup.supervision.subscriptions import Subscriptions
from mcpsup.transports.base import Failure

# The member in the earliest of these states speaks for the pool.
_RANKS: Final = (State.READY, State.STARTING, State.RESTARTING, State.IDLE, State.STOPPING)


class PoolOwner(Struct, frozen=True):
    """What a pool tells those who hold it."""

    on_change: Callable[["Pool"], None]  # of any child's phase
    # A member's start has come to an end, good or bad, and its waiting calls may yet be moved.
    on_start: Callable[["Pool", Child, Failure | None], None]
    resubmit: Callable[[messages.Submit], None]  # a waiting call that may now be another pool's
    retry_as_modern: Callable[["Pool"], "Pool | None"]  # gives the pool for that
    publish: Callable[["Pool", Refresh], None]


class Pool:
    """Passes commands to all its members, and each call to one. Iterating gives successors too.

    The members share their clients, subscriptions and setup calls. Each has its own lifecycle.
    """

    def __init__(
        self,
        config: ServerConfig,
        context: Context,
        services: ChildContext,
        owner: PoolOwner,
        clients: ClientRegistry,
        *,
        role: str | None = None,
        known: ServerInfo | None = None,
    ) -> None:
        self.config = config  # as it is wanted. A member keeps the old until its successor is up.
        self.clients = clients
        self.subscriptions = Subscriptions(config.name, clients)
        self.has_session = True  # as far as is known, its server keeps one for each connection
        self._context = context
        self._services = services
        self._owner = owner
        self._role = role
        self._leaving: dict[Child, None] = {}
        self._with_session: set[Child] = set()
        self._is_changing = False
        self.members = [self._new_child(config, known) for _ in range(config.replicas)]
        self.lead = self.members[0]  # gives the pool its state
        self._balancer = Balancer(self.members)
        self.overlap = Overlap(context, self._new_child, self._let_go)
        self._name_members()

    def __iter__(self) -> Iterator[Child]:
        return iter([*self.members, *self.overlap.successors])

    @property
    def size(self) -> int:
        """With the children that are on their way out."""
        return len(self.members) + len(self.overlap.successors) + len(self._leaving)

    @property
    def leaving(self) -> list[Child]:
        return list(self._leaving)

    @property
    def is_retired(self) -> bool:
        if not isinstance(self.lead.phase, phases.Retired) or self._leaving:
            return False
        return all(isinstance(child.phase, phases.Retired) for child in self)

    @property
    def states(self) -> set[State]:
        """Those of its children. One that has been replaced is stopping."""
        # Nobody waits for the tries that follow a cooldown.
        states = {State.FAILED if child.was_given_up else child.state for child in self.members}
        states |= {State.STARTING} if self.overlap.successors else set()
        return states | ({State.STOPPING} if self._leaving else set())

    @property
    def working_config(self) -> ServerConfig:
        """The wanted one, unless that has failed to replace another."""
        return self.lead.config if self.overlap.failure else self.config

    def choose(self, request: CallRequest) -> Child:
        return self.lead if len(self.members) == 1 else self._balancer.choose(request) or self.lead

    def hand_over(self, is_moving: Callable[[CallRequest], bool]) -> list[messages.Submit]:
        """Give up waiting calls that no server has run, for another pool to take."""
        every = [
            submit
            for child in self.members
            for submit in child.queue.hand_over(
                lambda call: not call.deliveries and is_moving(call.request)
            )
        ]
        return sorted(every, key=lambda submit: submit.request.created)

    def step(self, event: events.Command | events.Configured) -> None:
        if isinstance(event, events.Wake) and event.list_only:
            # Each call that waits for a name sends one, and is looked up again after any news.
            # So there is no review here: the child asks for one if its phase changes.
            self.lead.step(event)
            return
        with self._together():
            if isinstance(event, events.Restart) and self._can_overlap():
                self._replace_all(drain=event.drain)
                return
            for child in list(self.members):
                self._step(child, event)
            if isinstance(event, events.Stop | events.Retire):
                self._end_leaving(event)

    def reconfigure(self, config: ServerConfig, *, may_overlap: bool) -> None:
        self.config = config
        with self._together():
            self._shrink()
            is_upgrade = any(config.launch != child.config.launch for child in self.members)
            if is_upgrade and may_overlap and self._can_overlap():
                self._grow()
                self._replace_all(drain=True)
            else:
                self.overlap.failure = None
                for child in list(self.members):
                    self.overlap.reconfigure(child, config)
                self._grow()
            self.refuse_forbidden()
        self._name_members()

    def refuse_forbidden(self) -> None:
        for child in (*self.members, *self._leaving):
            child.refuse_forbidden()

    def reopen(self) -> None:
        with self._together():
            for child in self:
                child.reopen()

    @contextlib.contextmanager
    def _together(self) -> Iterator[None]:
        """No call must slip past a change, to a member that has yet to hear of it."""
        was_changing, self._is_changing = self._is_changing, True
        try:
            with self._balancer.paused():
                yield
        finally:
            self._is_changing = was_changing
        self._review()

    def _step(self, child: Child, event: events.Command | events.Configured) -> None:
        is_start = isinstance(event, events.Restart) or (
            isinstance(event, events.Start) and self.lead.state not in TAKES_CALLS
        )
        if is_start or isinstance(event, events.Stop | events.Retire):
            self.overlap.cancel_all()
            self.overlap.failure = None
        if is_start and child.config != self.config:  # no process is left to keep the old for
            for member in list(self.members):
                member.reconfigure(self.config)
        child.step(event)
        if isinstance(event, events.Stop) and child.config != self.config:
            child.reconfigure(self.config)

    def _can_overlap(self) -> bool:
        """Whether a launch that works is to be kept until its replacement is up."""
        config, lead = self.config, self.lead
        is_wanted = config.restart.overlap and not (config.is_off or config.problem)
        is_resting = isinstance(lead.phase, phases.Idle) and lead.start_duration is not None
        is_upgrade = config.launch != lead.config.launch
        works = isinstance(lead.phase, phases.Ready) or (is_resting and is_upgrade)
        return is_wanted and works and config.stateful == lead.config.stateful

    def _replace_all(self, *, drain: bool) -> None:
        self.overlap.cancel_all()
        for child in self.members:
            self.overlap.begin(child, self.config, drain=drain)

    def _end_leaving(self, command: events.Stop | events.Retire) -> None:
        """Those that are finishing their calls are cut off too."""
        if isinstance(command, events.Stop) and not command.drain:
            command = events.Retire("none")
        if isinstance(command, events.Retire) and command.finish == "none":
            for child in self.leaving:
                child.step(command)

    def _shrink(self) -> None:
        while len(self.members) > self.config.replicas:
            self.members.remove(child := max(reversed(self.members), key=_rank))
            self.overlap.cancel(child)
            self._choose_lead()
            self._balancer.rescue(child, is_leaving=True)
            self._let_go(child, events.Retire("running" if child.queue.waiting == 0 else "all"))

    def _grow(self) -> None:
        state, template = self.lead.state, self.lead
        while len(self.members) < self.config.replicas:
            self.members.append(child := self._new_child(template.config, template.known))
            self._name_members()
            if state is State.IDLE:
                child.step(events.Configured())
            elif state in RUNNING or state in (State.FAILED, State.NEEDS_AUTH):
                child.step(events.Start())

    def _name_members(self) -> None:
        is_single = len(self.members) == 1
        for number, child in enumerate(self.members, 1):
            parts = self._role, None if is_single else f"replica {number}"
            child.events.role = ", ".join(filter(None, parts)) or None
            child.on_handled = None if is_single else self._balancer.on_handled

    def _new_child(self, config: ServerConfig, known: ServerInfo | None = None) -> Child:
        owner = ChildOwner(
            self._on_change,
            self._on_start,
            self._on_crash,
            self._on_too_large,
            self._modern_taker,
            self._publish,
        )
        child = Child(
            config, self._context, self._services, owner, self.clients, self.subscriptions, known
        )
        child.on_handled = self._on_successors_news  # until it is a member
        return child

    def _let_go(self, child: Child, retire: events.Retire) -> None:
        self._leaving[child] = None
        child.on_handled = self._on_leavers_news
        child.step(retire)
        self._on_change(child)

    def _choose_lead(self) -> None:
        # Replicas that keep failing do so out of step, and some are always on their next try.
        is_hopeless = all(child.was_given_up for child in self.members)
        failed = [child for child in self.members if is_hopeless and child.state is State.FAILED]
        self.lead = min(failed or self.members, key=_rank)

    # What its children tell it.

    def _on_change(self, child: Child) -> None:
        if isinstance(child.phase, phases.Retired):
            self._leaving.pop(child, None)
        self._review()

    def _on_successors_news(self, child: Child, message: messages.ChildMessage) -> None:
        if isinstance(message, messages.FromWorker):
            self._review()

    def _on_leavers_news(self, child: Child, message: messages.ChildMessage) -> None:
        """It sends nothing more, so a call that is to be sent again goes to a member."""
        if child.queue.waiting:
            self._balancer.rescue(child, is_leaving=True)

    def _review(self) -> None:
        if self.overlap.successors and not self._is_changing:
            self._is_changing = True
            try:
                with self._balancer.paused():
                    self._take_over(self.overlap.review())
            finally:
                self._is_changing = False
        self._choose_lead()
        self._balancer.balance()
        self._owner.on_change(self)

    def _take_over(self, pairs: list[tuple[Child, Child]]) -> None:
        for old, new in pairs:
            self._note_session(new)
            self.members[self.members.index(old)] = new
            self._choose_lead()
            self._name_members()
            self._services.stats.restarts += 1
            self.overlap.take_over(old, new, partial(self._owner.publish, self))
        if pairs:
            self._owner.on_start(self, self.lead, None)

    def _on_start(self, child: Child, failure: Failure | None) -> None:
        if child not in self.members:
            return
        if failure is None and self.lead.state is not State.READY:
            self.lead = child
        if failure is None:
            self._note_session(child)
        self._owner.on_start(self, child, failure)
        if failure is None and child.negotiator.era != self.lead.negotiator.era:
            child.reopen()

    def _note_session(self, child: Child) -> None:
        """Calls that began to wait when the server kept no sessions must not now share one."""
        self._with_session &= set(self.members)  # replicas may have been opened in different eras
        (self._with_session.add if child.has_session else self._with_session.discard)(child)
        had_session, self.has_session = self.has_session, bool(self._with_session)
        if self.has_session and not had_session:
            waiting = [one.queue.hand_over(lambda call: call.task is None) for one in self.members]
            for submit in sorted(chain(*waiting), key=lambda one: one.request.created):
                self._owner.resubmit(submit)

    def _on_crash(self, child: Child, was_ending: bool) -> None:
        if child in self._leaving:
            self._balancer.rescue(child, is_leaving=True)
        elif child in self.members and not was_ending:
            self._balancer.rescue(child)

    def _on_too_large(self, child: Child, cause: str) -> None:
        if child in self.members:
            self.overlap.begin_for_memory(child, cause)

    def _modern_taker(self) -> Callable[[messages.Submit], None] | None:
        pool = self._owner.retry_as_modern(self)
        return None if pool is None else lambda submit: pool.choose(submit.request).admit(submit)

    def _publish(self, child: Child, refresh: Refresh) -> None:
        if child in self.members:
            self._owner.publish(self, refresh)
        else:
            self.overlap.hold(child, replace(refresh))
            refresh.done.set()


def _rank(child: Child) -> int:
    return _RANKS.index(child.state) if child.state in _RANKS else len(_RANKS)
