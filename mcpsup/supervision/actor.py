"""The task that supervises one configured server."""

import contextlib
import copy
from collections.abc import Awaitable, Callable, Sequence
from typing import Final

import trio
from msgspec import Struct

from mcpsup.client.handshake import ServerInfo
from mcpsup.config.model import ServerConfig
from mcpsup.errors import CallFailed, Error
from mcpsup.observe.events import Warned
from mcpsup.observe.states import COMING_UP, OFF, State
from mcpsup.observe.stats import CallStats
from mcpsup.observe.status import ServerStatus, transport_of
from mcpsup.protocol.codec import Json
from mcpsup.protocol.revisions import MODERN, Era
from mcpsup.supervision import messages
from mcpsup.supervision.caller import Client
from mcpsup.supervision.child import Child, ChildContext, ForChild
from mcpsup.supervision.context import Context
from mcpsup.supervision.lifecycle import events, phases
from mcpsup.supervision.list_refresher import ListRefresher, Refresh
from mcpsup.supervision.lists_per_copy import Copy
from mcpsup.supervision.mailbox import Mailbox
from mcpsup.supervision.pools import client_changes
from mcpsup.supervision.pools.children import Children, News
from mcpsup.supervision.pools.concurrency_limit import ConcurrencyLimit
from mcpsup.supervision.releases.fallback import ReleaseFallback
from mcpsup.supervision.roots_gate import RootsHistory
from mcpsup.supervision.setup.setup_log import SetupLog
from mcpsup.supervision.worker import Worker
from mcpsup.transports.base import Failure, Transport, internal_failure

# Calls to known names refresh an expired list too, but no more often than this.
_FRESH_FOR_CALLS: Final = 5

_Mail = messages.ServerMessage | ForChild


class Listing(Struct, frozen=True):
    """An actor's worker has read a list."""

    actor: "Actor"
    refresh: Refresh
    copy: Copy = "shared"


class CopyGone(Struct, frozen=True):
    """A client has no process or session of its own any more."""

    actor: "Actor"
    client: Client


class Changed(Struct, frozen=True):
    """An actor has a new phase, or has ended. With None, anything may have changed."""

    actor: "Actor | None"


Inbox = Callable[[Listing | CopyGone | Changed], object]  # sends to the dispatcher


class Actor:
    """Owns one server: its children, and with them its lifecycle, its calls and its workers.

    Calls, cancellations, commands and the news of its workers all come through its mailbox, and it
    awaits nothing else. Others `send` it messages, and may read its properties.
    """

    def __init__(
        self,
        config: ServerConfig,
        context: Context,
        *,
        known: ServerInfo | None,
        roots: list[Json] | None,
        predecessors: Sequence[trio.Event],
        inbox: Inbox,
    ) -> None:
        self.name = config.name
        self.stats = CallStats()
        self.ended = trio.Event()
        self._context = context
        self._inbox = inbox
        self._mailbox = Mailbox[_Mail]()
        self._to_spawn: list[Callable[[], Awaitable[None]]] = []
        self._roots_history = RootsHistory()
        self._fallback = ReleaseFallback(
            lambda text: context.emit(Warned(server=config.name, message=text))
        )
        services = ChildContext(
            self._mailbox.send,
            self._to_spawn.append,
            self.stats,
            self._roots_history,
            self._fallback,
            predecessors,
            ConcurrencyLimit(),
            SetupLog(),
        )
        news = News(
            lambda: inbox(Changed(self)),
            lambda refresh, copy: inbox(Listing(self, refresh, copy)),
            lambda client: inbox(CopyGone(self, client)),
        )
        self._children = Children(config, context, services, news, known, roots)
        self._children.shared.step(events.Configured())

    def send(self, message: messages.ServerMessage) -> None:
        if not self._mailbox.send(message):  # it has ended, but nobody must wait for ever
            if isinstance(message, messages.Submit):
                message.reply.set(self.refusal())
            elif isinstance(message, messages.Flush):
                message.done()

    async def run(self) -> None:
        """Until it has been retired, and nothing of its server is left."""
        async with trio.open_nursery() as nursery:
            while not self._children.are_retired:
                while self._to_spawn:
                    nursery.start_soon(self._to_spawn.pop())
                await self._mailbox.deliver(self._handle)
            self._mailbox.close()
        self.ended.set()
        self._inbox(Changed(self))

    def _handle(self, mail: _Mail) -> None:
        child = self._children.shared.lead
        try:
            if isinstance(mail, ForChild):
                child = mail.child
                child.handle(mail.message)
            elif isinstance(mail, messages.Submit):
                if not mail.reply.is_done:
                    child = self._children.choose(mail.request)
                    child.admit(mail)
                    if mail.request.kind and (lists := child.refresher):
                        lists.use(mail.request.kind, fresh_for=_FRESH_FOR_CALLS)
            elif isinstance(mail, events.Command):
                self._on_command(mail)
            elif isinstance(mail, messages.ClientUpdate):
                client_changes.apply(mail, self._children)
            else:
                self._on_update(mail)
        except Exception as error:
            if not isinstance(error, CallFailed):  # a bug, which must not reach the other servers
                failure = internal_failure(error)
                with contextlib.suppress(Exception):  # its calls still have their deadlines
                    child.recover(failure)
                error = Error(str(failure))
            if isinstance(mail, messages.Submit):
                mail.reply.set(error)

    def _on_command(self, command: events.Command) -> None:
        if isinstance(command, events.Restart | events.Stop):
            self._fallback.try_newest()
        self._children.step(command)

    def _on_update(self, update: messages.Update) -> None:
        children = self._children
        match update:
            case messages.Flush():
                update.done()
            case messages.Reconfigure(config, may_overlap):
                children.reconfigure(config, may_overlap=may_overlap)
            case messages.SetRoots(roots):
                children.set_roots(roots)
            case messages.FiltersChanged():
                for pool in children.pools:
                    pool.refuse_forbidden()

    @property
    def _shared(self) -> Child:
        """The child that speaks for the server."""
        return self._children.shared.lead

    # What others may read. It is as of the last message that the actor has handled.

    @property
    def state(self) -> State:
        return self._shared.state

    @property
    def states(self) -> set[State]:
        """Those of all its children. One that has been replaced is stopping."""
        return self._children.states

    @property
    def states_by_role(self) -> dict[str | None, State]:
        return {child.events.role: child.state for child in self._children}

    @property
    def failed_replacement(self) -> Failure | None:
        """Why the latest `restart.overlap` has left a process as it was, if it has."""
        return next(filter(None, (pool.overlap.failure for pool in self._children.pools)), None)

    @property
    def launch(self) -> tuple[object, ...]:
        return self._shared.config.launch

    @property
    def size(self) -> int:
        """How many children it has."""
        return 0 if self.ended.is_set() else self._children.size

    @property
    def is_first_start(self) -> bool:
        """It has never been up and is on its way, so its lists are worth waiting for."""
        attempt = phases.attempt_of(self._shared.phase)
        return attempt is not None and attempt.is_first

    @property
    def has_started(self) -> bool:
        return self._shared.start_duration is not None

    @property
    def is_settled(self) -> bool:
        """It has got to where its config and the commands so far have sent it."""
        if isinstance(phases.goal(self._shared.phase), phases.Retired):
            return self.ended.is_set()
        if self._shared.config.is_off:
            return self.state in OFF
        pool = self._children.shared
        return pool.states.isdisjoint(COMING_UP) and all(
            child.state is not State.STOPPING for child in pool.members
        )

    @property
    def has_mail(self) -> bool:
        return self._mailbox.unhandled > 0

    @property
    def known(self) -> ServerInfo | None:
        """What it said of itself when it was last ready, perhaps in an earlier run of mcpsup."""
        return self._shared.known

    @property
    def server_info(self) -> ServerInfo | None:
        """What it said of itself in its latest handshake."""
        return self._shared.server_info

    @property
    def serving(self) -> list[Worker]:
        """The workers that are ready for calls."""
        return [one.worker for one in self._children if one.worker and one.state is State.READY]

    @property
    def local_transports(self) -> list[Transport]:
        """Those that own the processes whose pids `status` gives, but for a standby's."""
        workers = (child.worker for pool in self._children.pools for child in pool.members)
        return [one.transport for one in workers if one and one.transport and one.pid]

    def server_info_for(self, era: Era) -> ServerInfo | None:
        return self._children.eras.pool_for(era).lead.server_info or self.server_info

    @property
    def second_era(self) -> str | None:
        """The era whose clients have a child of their own, if there is one."""
        second = self._children.eras.second
        return second.config.protocol if second else None

    def has_met(self, era: Era) -> bool:
        return self._shared.clients.sole is not None or era in self._children.eras.met

    def is_opening_for(self, era: Era, *, with_lists: bool) -> bool:
        """Whether a process is being started for a client of that era, which has just come."""
        child = self._children.eras.pool_for(era).lead
        attempt, worker = phases.attempt_of(child.phase), child.worker
        if attempt is None or not (attempt.is_reopening or child is not self._shared):
            return False
        is_greeted = worker is not None and worker.server_info and not worker.is_ending
        return (attempt.is_reopening or attempt.is_first) and (with_lists or not is_greeted)

    @property
    def last_failure(self) -> Failure | None:
        failures = [child.last_failure for child in self._children if child.last_failure]
        return failures[-1] if failures else None

    @property
    def lists(self) -> ListRefresher | None:
        """While it is ready, the one to ask for fresh lists."""
        return self._shared.refresher

    @property
    def all_lists(self) -> list[ListRefresher]:
        """With that of its child for the other era."""
        pools = (self._children.shared, self._children.eras.second)
        return [pool.lead.refresher for pool in pools if pool and pool.lead.refresher]

    def lists_of(self, client: Client) -> ListRefresher | None:
        """That of the child which serves this client."""
        return self._children.of(client).lead.refresher

    @property
    def running_calls(self) -> tuple[str, ...]:
        """What a stop would wait for, by tool, prompt or URI."""
        return tuple(one.request.target for child in self._at_work for one in child.queue.running)

    @property
    def _at_work(self) -> list[Child]:
        return [child for pool in self._children.pools for child in (*pool, *pool.leaving)]

    @property
    def follows_clients_roots(self) -> bool:
        """Whether its process may work in the roots of the one client, for any other's call too."""
        shared, roots_history = self._shared, self._roots_history
        is_modern = shared.known is not None and shared.known.revision == MODERN
        may_ask = (
            roots_history.at_start is not False
            or roots_history.on_change
            or roots_history.trial_wait is not None
        )
        is_shared = not (is_modern or shared.config.stateful)
        return shared.clients.given_roots is None and is_shared and bool(may_ask)

    def refusal(self) -> Error:
        return self._shared.refusal()

    def why_not_ready(self) -> str:
        return self._shared.why_not_ready()

    async def until_roots_apply(self) -> None:
        for child in list(self._children):
            if child.worker is not None:
                await child.worker.until_roots_apply()

    def status(self) -> ServerStatus:
        shared, every = self._shared, self._at_work
        replicas, *others = (pool.members for pool in self._children.pools)
        worker, info = shared.worker, self.server_info
        ready_at = worker.ready_at if worker else None
        pin = self._fallback.pin(
            shared.config, [one.worker.start for one in replicas if one.worker]
        )
        return ServerStatus(
            name=self.name,
            state=shared.state,
            transport=transport_of(shared.config, shared.url_type),
            pid=shared.pid,
            standby_pid=shared.standby.pid,
            is_outdated=self.failed_replacement is not None,
            replica_pids=_pids(replicas) if len(replicas) > 1 else (),
            client_pids=_pids([child for members in others for child in members]),
            detached_pids=self._context.detached.pids(self.name),
            restarts=self.stats.restarts,
            uptime=None if ready_at is None else trio.current_time() - ready_at,
            start_duration=shared.start_duration,
            revision=info.revision if info else None,
            identity=copy.deepcopy(info.identity) if info else {},
            capabilities=copy.deepcopy(info.capabilities) if info else {},
            instructions=info.instructions if info else "",
            running=sum(len(one.queue.running) for one in every),
            waiting=sum(one.queue.waiting for one in every),
            calls=self.stats.outcomes.total(),
            failed_calls=self.stats.failures,
            latency=self.stats.latency,
            stray_stdout=worker.stray_stdout if worker else (),
            last_failure=self.last_failure or (pin.failure if pin else None),
            fallback=pin.resolution.date if pin else None,
        )


def _pids(children: list[Child]) -> tuple[int, ...]:
    return tuple(filter(None, (child.pid for child in children)))
