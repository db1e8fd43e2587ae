"""Which child serves a call: the one that all share, one for an era, or a client's own."""

from collections.abc import Callable, Iterator
from typing import Final

import attrs
import trio

from mcpsup.config.model import ServerConfig
from mcpsup.errors import CallFailed
from mcpsup.protocol.revisions import Era
from mcpsup.supervision import call_failures
from mcpsup.supervision.caller import Client
from mcpsup.supervision.child import Child
from mcpsup.supervision.eras import Eras, in_era
from mcpsup.supervision.lifecycle import events, phases
from mcpsup.supervision.request import CallRequest
from mcpsup.transports.base import Failure

MAX_COPIES: Final = 64
MAX_SESSIONS: Final = 1024


class Children:
    """An actor's children. Iterating gives those that serve, with the shared one first.

    The shared child always exists. It gives the server its state and its catalog. A `stateful`
    server with several clients also has one child for each client that has called it, and so has a
    remote one that keeps sessions. There may be a second shared one, for the other era.
    """

    def __init__(
        self,
        shared: Child,
        new: Callable[[ServerConfig, Client | None], Child],
        on_dismissal: Callable[[Client], object],
    ) -> None:
        self._on_dismissal = on_dismissal
        self.shared = shared
        self.eras = Eras(shared, lambda config: new(config, None))
        self._new = new
        self._own: dict[Client, Child] = {}
        self._leaving: dict[Child, None] = {}

    def __iter__(self) -> Iterator[Child]:
        return iter([self.shared, *filter(None, [self.eras.second]), *self._own.values()])

    def __len__(self) -> int:
        """With those that are on their way out."""
        return 1 + (self.eras.second is not None) + len(self._own) + len(self._leaving)

    @property
    def are_retired(self) -> bool:
        return isinstance(self.shared.phase, phases.Retired) and len(self) == 1

    def of(self, client: Client) -> Child:
        """The one that this client's calls have gone to."""
        return self._own.get(client) or self.eras.child_for(client.era)

    def all_of(self, client: Client) -> list[Child]:
        """Those that may have served this client."""
        return list(filter(None, [self.shared, self.eras.second, self._own.get(client)]))

    def choose(self, request: CallRequest) -> Child:
        """Raises CallFailed if its client needs a child that it cannot have."""
        is_shared = request.is_probe or request.client is self.shared.clients.sole
        return self.shared if is_shared else self.start_for(request.client, request.era)

    def start_for(self, client: Client, era: Era | None = None) -> Child:
        """The child that is to serve this client, which is started if there is none."""
        shared = self.shared
        if client is shared.clients.sole:
            return shared
        if not shared.config.stateful and client.revision is None:  # such as `mcpsup call`
            return shared
        if not shared.config.stateful:
            if (own := self._own.get(client)) is not None and shared.takes_calls:
                return own
            self.eras.meet(era := era or client.era, is_call=True)
            if not shared.takes_calls:
                return shared
            child = self.eras.child_for(era)
            needs_session = shared.config.is_remote and child.has_session and not client.anonymous
            return self._start_own(client) if needs_session else child
        if client.anonymous:
            why = (
                "this server keeps state for each client, and a 2026-07-28 HTTP request has no "
                "identity. Reconnect, with a legacy session or WebSocket."
            )
            raise call_failures.did_not_run(shared.config.name, why)
        if not shared.takes_calls:
            return shared
        return self._own.get(client) or self._start_own(client)

    def reconfigure(self, config: ServerConfig) -> None:
        for client, child in list(self._own.items()):
            if config.stateful or config.is_remote or config.is_off:
                child.reconfigure(_for_one_client(config))
            else:
                self.shared.subscriptions.take_over(child.subscriptions)
                self.dismiss(client, events.Retire("all"))
        second, is_relaunch = self.eras.second, config.launch != self.shared.config.launch
        if second is not None and config.protocol == "auto" and not config.stateful:
            second.reconfigure(in_era(config, second.config.protocol))
            second = None
        self.shared.reconfigure(config)
        if second is not None:
            self._dismiss_second(events.Retire("running"))
        if is_relaunch:
            self.eras.try_again()
            if self.eras.second is not None:
                self.shared.negotiator.note_modern()

    def on_start(self, child: Child, failure: Failure | None) -> bool:
        """A start shows which eras the server speaks. True if the second child is given up."""
        if child is self.shared and failure is None:
            self.eras.arrange(may_start=True)
            self._move_calls(child)
        is_new = child.start_duration is None or child.negotiator.era is None
        if is_given_up := child is self.eras.second and failure is not None and is_new:
            self._dismiss_second(events.Retire("none"))
        return is_given_up

    def retry_as_modern(self, source: Child) -> Child | None:
        """The child for a call that a legacy process has refused for want of modern tasks."""
        child = self.eras.modern_child() if source is self.shared else self.shared
        is_modern = child is not self.shared or self.shared.negotiator.era == "modern"
        return child if is_modern and not self.shared.config.stateful else None

    def dismiss(self, client: Client, retire: events.Retire) -> None:
        """End a client's own child, if it has one."""
        if (child := self._own.pop(client, None)) is not None:
            self._on_dismissal(client)
            self._let_go(child, retire)

    def retire(self, retire: events.Retire) -> None:
        for child in list(self._leaving) if retire.is_closing else ():
            child.step(retire)
        for client in list(self._own):
            self.dismiss(client, retire)
        if (second := self.eras.drop_second()) is not None:
            self._let_go(second, retire)
        self.shared.step(retire)

    def on_change(self, child: Child) -> None:
        if isinstance(child.phase, phases.Retired):
            self._leaving.pop(child, None)

    def _let_go(self, child: Child, retire: events.Retire) -> None:
        self._leaving[child] = None
        child.step(retire)

    def _dismiss_second(self, retire: events.Retire) -> None:
        if (second := self.eras.drop_second()) is not None:
            self._move_calls(second)
            self.shared.subscriptions.take_over(second.subscriptions)
            self._let_go(second, retire)

    def _move_calls(self, source: Child) -> None:
        """Those that wait for it, and are now another's to serve."""
        child_for = self.eras.child_for
        for submit in source.queue.hand_over(lambda request: child_for(request.era) is not source):
            try:
                self.choose(submit.request).admit(submit)
            except CallFailed as refusal:
                submit.reply.set(refusal)

    def _start_own(self, client: Client) -> Child:
        shared = self.shared
        if len(self._own) >= (MAX_COPIES if shared.config.stateful else MAX_SESSIONS):
            self._make_room()
        child = self._own[client] = self._new(_for_one_client(shared.config), client)
        child.step(events.Start())
        if shared.start_duration is None:  # or a saved catalog would never be brought up to date
            shared.step(events.Wake(list_only=True))
        return child

    def _make_room(self) -> None:
        """A process is taken only from a client that has vanished, a session from any idle one."""
        config, now = self.shared.config, trio.current_time()

        def free_since(client: Client) -> float:
            child = self._own[client]
            is_idle = child.queue.is_empty and not child.subscriptions.has_subscribers
            is_spare = is_idle and not config.stateful
            return child.queue.last_used if is_spare else client.presumed_gone_at()

        if free_since(quietest := min(self._own, key=free_since)) > now:
            what = "a process of it" if config.stateful else "a session at work"
            why = f"{len(self._own):,} clients have {what} already."
            raise call_failures.did_not_run(config.name, why, "overloaded")
        quietest.conversation.note_removal(config.name)  # so that it hears of its loss
        self.dismiss(quietest, events.Retire("none"))


def _for_one_client(config: ServerConfig) -> ServerConfig:
    return attrs.evolve(config, start="eager", standby=False)
