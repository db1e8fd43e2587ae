"""Launching servers where faults can reach them, and keeping a record of each process."""

import contextlib
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, cast

import attrs
import trio

from mcpsup.chaos.faults import FaultTarget
from mcpsup.chaos.history import Fault, History, ProcessRecord
from mcpsup.chaos.local import FaultyHttpServer, FaultyTransport
from mcpsup.chaos.network import FaultyProxy
from mcpsup.chaos.received_calls import MessageRecord, RequestRecord
from mcpsup.chaos.throttle import Throttle
from mcpsup.config.model import ServerConfig
from mcpsup.config.placeholders import Values
from mcpsup.errors import ConfigError
from mcpsup.nurseries import open_plain_nursery
from mcpsup.transports.base import (
    Failure,
    FetchesSecrets,
    Launcher,
    LaunchFailed,
    Receiver,
    Transport,
)
from mcpsup.transports.launcher import open_launcher

if TYPE_CHECKING:
    from mcpsup.transports.local_http.transport import LocalHttpTransport


class FaultyLauncher:
    """A launcher whose servers can be given faults. It records each process and its calls."""

    _launch: Launcher

    def __init__(self, history: History) -> None:
        self._history = history
        configs = history.configs.items()
        self._proxies = {name: FaultyProxy(one) for name, one in configs if one.is_remote}
        self._alive: dict[Transport, ProcessRecord] = {}
        self._throttles = {name: Throttle() for name, one in configs if one.is_local_http}
        self._latest: dict[str, Transport] = {}
        self.groups: list[int] = []  # every process group that was started

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[Launcher]:
        async with open_launcher(FaultyTransport) as self._launch, open_plain_nursery() as nursery:
            for proxy in self._proxies.values():
                await nursery.start(proxy.run)
            yield self
            nursery.cancel_scope.cancel()

    @contextlib.asynccontextmanager
    async def __call__(self, config: ServerConfig, receiver: Receiver) -> AsyncIterator[Transport]:
        history, began = self._history, trio.current_time()
        if proxy := self._proxies.get(config.name):
            try:
                if config.secrets:
                    proxy.lead_to(config)
            except ConfigError as error:
                raise LaunchFailed(Failure(cause=str(error))) from None
            config, proxy.receiver = attrs.evolve(config, proxy=proxy.url), receiver
        async with self._launch(config, receiver) as transport:
            record = ProcessRecord(number=len(history.processes), server=config.name, began=began)
            history.processes.append(record)
            self._alive[transport], self._latest[config.name] = record, transport
            http = getattr(transport, "http", None)
            sent = RequestRecord(http) if http else MessageRecord(transport)
            if http and config.name in self._throttles:
                from mcpsup.chaos.throttled_http import throttle_answers

                throttle_answers(http, self._throttles[config.name])
            self.groups += filter(None, [transport.pid])
            try:
                yield transport
            finally:
                del self._alive[transport]
                record.ended = trio.current_time()
            for number in sent.calls_read():
                history.effects[number].append(record.number)

    def obstacle(self, config: ServerConfig) -> Failure | None:
        return self._launch.obstacle(config)

    def login_stamp(self, config: ServerConfig) -> object:
        return self._launch.login_stamp(config)

    async def fetch_secrets(self, config: ServerConfig) -> Values:
        return await cast("FetchesSecrets", self._launch).fetch_secrets(config)

    def forget_secrets(self, config: ServerConfig) -> None:
        cast("FetchesSecrets", self._launch).forget_secrets(config)

    def redact(self, server: str, text: str) -> str:
        """A server's words without its configured secrets, since reports get passed around."""
        return self._latest[server].redact(text)

    def is_out_of_reach(self, server: str) -> bool:
        """Whether the proxy never reached this server. Its failure then names only the proxy."""
        return server in self._proxies and not self._proxies[server].was_reached

    def note_hang(self, server: str) -> None:
        """The event does not say which process is meant. A harmed replica is the likely one."""
        config = self._history.configs[server]
        alive = [record for record in self._alive.values() if record.server == server]
        harmed = [one for one in alive if one.stalled is not None and config.replicas > 1]
        for record in (harmed or alive)[:1]:
            # A stall of the network outlasts a connection, and so may end the next one too.
            record.was_found_hung = not config.is_remote

    def target_of(self, server: str) -> tuple[FaultTarget, ProcessRecord] | None:
        """Where to inject a fault: the server's oldest process, since a later one may be a standby.

        A frozen replica is left to be found, though the others answer and so the faults go on.
        """
        has_replicas = self._history.configs[server].replicas > 1
        for transport, record in self._alive.items():
            if record.server == server and not (has_replicas and record.is_frozen):
                return self._target(server, transport), record
        return None

    async def kill_all(self, server: str) -> None:
        """Kill each process of a local server, outside the faults whose recovery is timed."""
        for transport, record in list(self._alive.items()):
            if record.server == server:
                record.fatal_fault = Fault(trio.current_time(), server, "kill")
                await self._target(server, transport).inject("kill", 0)

    def _target(self, server: str, transport: Transport) -> FaultTarget:
        if self._history.configs[server].is_local_http:
            tree = cast("LocalHttpTransport", transport).tree
            return FaultyHttpServer(tree, self._throttles[server])
        return transport if isinstance(transport, FaultyTransport) else self._proxies[server]
