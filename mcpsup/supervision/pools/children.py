"""Which pool serves a call: the one that all share, one for an era, or a client's own."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Final

import attrs
import trio
from msgspec import Struct
from msgspec.structs import replace

from mcpsup.client.handshake import ServerInfo
from mcpsup.config.model import ServerConfig
from mcpsup.errors import CallFailed
from mcpsup.observe.events import Warned
from mcpsup.observe.states import State
from mcpsup.protocol.codec import Json
from mcpsup.protocol.revisions import Era
from mcpsup.supervision import call_failures
from mcpsup.supervision.caller import Client
from mcpsup.supervision.child import Child, ChildContext
from mcpsup.supervision.client_registry import ClientRegistry
from mcpsup.supervision.context import Context
from mcpsup.supervision.lifecycle import events, phases
from mcpsup.supervision.list_refresher import Refresh
from mcpsup.supervision.lists_per_copy import Copy
from mcpsup.supervision.messages import Submit
from mcpsup.supervision.pools.eras import Eras, in_era
from mcpsup.supervision.pools.guests import as_guest
from mcpsup.supervision.pools.pool import Pool, PoolOwner
from mcpsup.supervision.request import CallRequest
from mcpsup.supervision.setup.setup_log import SetupLog
from mcpsup.transports.base import Failure

MAX_COPIES: Final = 64
MAX_SESSIONS: Final = 1024


class News(Struct, frozen=True):
    """What an actor passes on to the dispatcher."""

    on_change: Callable[[], object]
    on_listing: Callable[[Refresh, Copy], object]
    on_dismissal: Callable[[Client], object]


class Children:
    """An actor's children, in pools. Iterating gives those that serve, the shared ones first.

    The shared pool always exists. It gives the server its state and its catalog. A `stateful`
    server with several clients also has a pool of one for each client that has called it, as
    has one with a URL that keeps sessions. There may be a second shared pool, for the other era.
    """

    def __init__(
        self,
        config: ServerConfig,
        context: Context,
        services: ChildContext,
        news: News,
        known: ServerInfo | None,
        roots: list[Json] | None,
    ) -> None:
        self._context = context
        self._services = services
        self._news = news
        self._roots = roots
        self._owner = PoolOwner(
            self._on_change, self._on_start, self._resubmit, self._modern_pool, self._publish
        )
        self._own: dict[Client, Pool] = {}
        self._leaving: dict[Pool, None] = {}
        self._states: dict[Pool, set[State]] = {}
        self._state_counts = Counter[State]()
        self.shared = Pool(
            config, context, services, self._owner, self._clients(config), known=known
        )
        self.eras = Eras(self.shared, self._new_second)

    def __iter__(self) -> Iterator[Child]:
        return (child for pool in self.pools for child in pool)

    @property
    def pools(self) -> list[Pool]:
        return [*self._shared_pools, *self._own.values()]

    @property
    def _shared_pools(self) -> list[Pool]:
        return [self.shared, self.eras.second] if self.eras.second else [self.shared]

    @property
    def size(self) -> int:
        """How many there are, with those on their way out. A client's own pool counts as one."""
        return sum(pool.size for pool in self._shared_pools) + len(self._own) + len(self._leaving)

    @property
    def states(self) -> set[State]:
        """Those of them all. One that is on its way out is stopping."""
        return set(+self._state_counts)

    @property
    def are_retired(self) -> bool:
        if not isinstance(self.shared.lead.phase, phases.Retired):  # asked after each message
            return False
        return not self._leaving and self.shared.is_retired

    def of(self, client: Client) -> Pool:
        """The one that this client's calls have gone to."""
        return self._own.get(client) or self.eras.pool_for(client.era)

    def all_of(self, client: Client) -> list[Pool]:
        """Those that may have served this client."""
        return [*self._shared_pools, *filter(None, [self._own.get(client)])]

    def choose(self, request: CallRequest) -> Child:
        """Raises CallFailed if its client needs a child that it cannot have."""
        is_shared = request.is_probe or request.client is self.shared.clients.sole
        pool = self.shared if is_shared else self.start_for(request.client, request.era)
        return pool.choose(request)

    def start_for(self, client: Client, era: Era | None = None) -> Pool:
        """The pool that is to serve this client, which is started if there is none."""
        shared, config = self.shared, self.shared.config
        is_command = client.revision is None and not config.stateful  # such as `mcpsup call`
        if client is shared.clients.sole or is_command:
            return shared
        if config.stateful and client.anonymous:
            why = (
                "this server keeps state for each client, and a 2026-07-28 HTTP request has no "
                "identity. Reconnect, with a legacy session or WebSocket."
            )
            raise call_failures.did_not_run(config.name, why)
        if (own := self._own.get(client)) is None and not config.stateful:
            self.eras.meet(era := era or client.era, is_call=True)
        if own is not None and (shared.lead.takes_calls or own.lead.state is State.READY):
            return own
        if not shared.lead.takes_calls:
            return shared
        usual = self.eras.pool_for(era or client.era)
        has_session = config.url and usual.has_session and not client.anonymous
        return self._start_own(client) if config.stateful or has_session else usual

    def step(self, command: events.Command) -> None:
        if isinstance(command, events.Wake):
            self.shared.step(command)
        elif isinstance(command, events.Retire):
            self._retire(command)
        else:
            self.eras.try_again()
            for pool in self.pools:
                pool.step(command)
            is_cut = isinstance(command, events.Stop) and not command.drain
            for pool in list(self._leaving) if is_cut else ():
                pool.step(events.Retire("none"))

    def reconfigure(self, config: ServerConfig, *, may_overlap: bool) -> None:
        for client, pool in list(self._own.items()):
            if config.stateful or config.url or config.is_off:
                pool.reconfigure(_for_one_client(config), may_overlap=may_overlap)
            else:
                self.shared.subscriptions.take_over(pool.subscriptions)
                self.dismiss(client, events.Retire("all"))
        second, is_relaunch = self.eras.second, config.launch != self.shared.config.launch
        if second is not None and config.protocol == "auto" and not config.stateful:
            second.reconfigure(in_era(config, second.config.protocol), may_overlap=may_overlap)
            second = None
        self.shared.reconfigure(config, may_overlap=may_overlap)
        if second is not None:
            self._dismiss_second(events.Retire("running"))
        if is_relaunch:
            self._services.roots_history.forget()
            self.eras.on_relaunch()

    def set_roots(self, roots: list[Json] | None) -> None:
        self._roots = roots
        for pool in self.pools:
            before = pool.clients.given_roots
            pool.clients.set_roots(roots)
            for child in pool if pool.clients.given_roots != before else ():
                child.roots_changed(is_ours=True)

    def dismiss(self, client: Client, retire: events.Retire) -> None:
        """End a client's own pool, if it has one."""
        if (pool := self._own.pop(client, None)) is not None:
            self._news.on_dismissal(client)
            self._let_go(pool, retire)

    def _retire(self, retire: events.Retire) -> None:
        for child in self:
            child.queue.note_removal()
        for pool in list(self._leaving) if retire.is_closing else ():
            pool.step(retire)
        for client in list(self._own):
            self.dismiss(client, retire)
        if (second := self.eras.drop_second()) is not None:
            self._let_go(second, retire)
        self.shared.step(retire)

    def _let_go(self, pool: Pool, retire: events.Retire) -> None:
        self._leaving[pool] = None
        pool.step(retire)

    def _dismiss_second(self, retire: events.Retire) -> None:
        if (second := self.eras.drop_second()) is not None:
            self._move_calls(second)
            self.shared.subscriptions.take_over(second.subscriptions)
            self._let_go(second, retire)

    def _move_calls(self, source: Pool) -> None:
        """Those that wait for it, and are now another's to serve."""
        pool_for = self.eras.pool_for
        for submit in source.hand_over(lambda request: pool_for(request.era) is not source):
            self._resubmit(submit)

    def _resubmit(self, submit: Submit) -> None:
        try:
            self.choose(submit.request).admit(submit)
        except CallFailed as refusal:
            submit.reply.set(refusal)

    # New pools.

    def _clients(self, config: ServerConfig) -> ClientRegistry:
        context = self._context
        return ClientRegistry(config.name, context.sole_client, context.log_clients, self._roots)

    def _new_second(self, config: ServerConfig) -> Pool:
        clients, role = self._clients(config), f"for the {config.protocol} era"
        return Pool(config, self._context, self._services, self._owner, clients, role=role)

    def _start_own(self, client: Client) -> Pool:
        config = _for_one_client(self.shared.working_config)
        if len(self._own) >= (MAX_COPIES if config.stateful else MAX_SESSIONS):
            self._make_room()
        clients = ClientRegistry(config.name, client, [client], self._roots)
        clients.is_session = not config.stateful
        log = (
            SetupLog() if config.stateful else self._services.setup_log.branch(client.conversation)
        )
        services, role = replace(self._services, setup_log=log), f"for {client.name}"
        if config.is_guest:  # what the process prints goes through the shared child
            log.secrets.also_in = self._services.setup_log.secrets
        pool = Pool(config, self._context, services, self._owner, clients, role=role)
        self._own[client] = pool
        pool.step(events.Start())
        pool.config = _for_one_client(self.shared.config)
        if self.shared.lead.start_duration is None:  # or a saved catalog would stay as it is
            self.shared.step(events.Wake(list_only=True))
        return pool

    def _make_room(self) -> None:
        """A process is taken only from a client that has vanished, a session from any idle one."""
        config, now = self.shared.config, trio.current_time()

        def free_since(client: Client) -> float:
            pool = self._own[client]
            is_idle = pool.lead.queue.is_empty and not pool.subscriptions.has_subscribers
            is_spare = is_idle and not config.stateful
            return pool.lead.queue.last_used if is_spare else client.presumed_gone_at()

        if free_since(quietest := min(self._own, key=free_since)) > now:
            what = "a process of it" if config.stateful else "a session at work"
            why = f"{len(self._own):,} clients have {what} already."
            raise call_failures.did_not_run(config.name, why, "overloaded")
        quietest.conversation.note_removal(config.name)  # so that it hears of its loss
        self.dismiss(quietest, events.Retire("none"))

    # What the pools report.

    def _on_change(self, pool: Pool) -> None:
        self._state_counts.subtract(self._states.pop(pool, ()))
        if pool.is_retired:
            self._leaving.pop(pool, None)
        else:
            self._states[pool] = {State.STOPPING} if pool in self._leaving else pool.states
            self._state_counts.update(self._states[pool])
        self._news.on_change()

    def _on_start(self, pool: Pool, child: Child, failure: Failure | None) -> None:
        """A start shows which eras the server speaks."""
        if pool is self.shared and failure is None:
            self.eras.arrange(may_start=True)
            self._move_calls(pool)
        is_new = pool.lead.start_duration is None or pool.lead.negotiator.era is None
        if pool is self.eras.second and failure is not None and is_new:
            self._dismiss_second(events.Retire("running"))  # its other replicas may have calls
            if not child.negotiator.was_refused:
                era = pool.config.protocol
                message = f"it is not served in the {era} era, since a second copy {failure.cause}"
                self._context.emit(Warned(server=pool.config.name, message=message))

    def _modern_pool(self, source: Pool) -> Pool | None:
        """For a call that a legacy process has refused for want of modern tasks."""
        shared = self.shared
        if shared.config.stateful:
            return None
        is_modern = source is not shared and shared.lead.negotiator.era == "modern"
        pool = shared if is_modern else self.eras.modern_pool()
        return None if pool is source else pool

    def _publish(self, pool: Pool, refresh: Refresh) -> None:
        sole = pool.clients.sole
        if pool is self.shared:
            self._news.on_listing(refresh, "shared")
        elif pool is self.eras.second and sole is None:
            self._news.on_listing(refresh, "second")
        elif sole is not None and self._own.get(sole) is pool:
            self._news.on_listing(refresh, sole)
        else:
            refresh.done.set()


def _for_one_client(config: ServerConfig) -> ServerConfig:
    return as_guest(attrs.evolve(config, start="eager", standby=False, replicas=1))
