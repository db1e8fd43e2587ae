"""Tracing an instance for as long as some page looks at its traffic, and no longer."""

from functools import partial
from typing import Final

import attrs
import trio

from mcpsup.console.exchanges import Exchanges
from mcpsup.console.instances import WatchedInstance
from mcpsup.errors import Error
from mcpsup.nurseries import open_plain_nursery
from mcpsup.observe.states import RUNNING, State

MAX_MESSAGE_BYTES: Final = 256 * 2**10

_LEASE: Final = 4  # seconds for which a page's question keeps the trace going
_CHECK_EVERY: Final = 0.25


class InstanceTrace:
    """One instance's trace. It covers the servers that pages have lately asked about."""

    def __init__(self, instance: WatchedInstance, exchanges: Exchanges) -> None:
        self.is_live = False
        self.problem: str | None = None
        self._instance = instance
        self._exchanges = exchanges
        self._leases: dict[str | None, float] = {}  # their ends, by server; None is for all

    def renew(self, server: str | None) -> None:
        self._leases[server] = trio.current_time() + _LEASE

    async def run(self) -> None:
        """Until every lease has ended."""
        while (servers := self._wanted()) is not None:
            async with open_plain_nursery() as nursery:
                nursery.start_soon(self._follow, servers)
                while self._wanted() == servers:
                    await trio.sleep(_CHECK_EVERY)
                    self._settle()
                nursery.cancel_scope.cancel()
        self._settle()

    def _wanted(self) -> list[str] | None:
        """The `servers` of the trace command, or None if there is to be none."""
        now = trio.current_time()
        self._leases = {server: end for server, end in self._leases.items() if end > now}
        if None in self._leases:
            return []
        return sorted(filter(None, self._leases)) or None

    async def _follow(self, servers: list[str]) -> None:
        client = attrs.evolve(self._instance.client, is_exact=True)
        add = partial(self._exchanges.add, self._instance.id)
        while True:
            self.is_live, self.problem = True, None
            try:
                await client.ask(
                    "trace", add, servers=servers, preamble=False, max_bytes=MAX_MESSAGE_BYTES
                )
            except Error as error:
                self.problem = str(error)
            finally:
                self.is_live = False
            await trio.sleep(_LEASE)

    def _settle(self) -> None:
        """Give up on the requests whose process has ended, or whose answer would not be seen."""
        instance = self._instance
        for exchange in self._exchanges.pending(instance.id):
            server = instance.servers.get(exchange.server, {})
            is_down = server.get("state") not in {*RUNNING, State.STOPPING}
            is_quiet = server.get("state") == State.READY and not server["running"]
            has_ended = exchange.time < (server.get("last_end") or 0)
            is_stale = (is_down or is_quiet) and exchange.time < instance.sampled - _LEASE
            if has_ended or is_stale or not self.is_live:
                self._exchanges.give_up(exchange)


class Traces:
    """The traces that are running, which all feed one history."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self.exchanges = Exchanges()
        self._nursery = nursery
        self._by_instance: dict[str, InstanceTrace] = {}

    def renew(self, instance: WatchedInstance, server: str | None) -> InstanceTrace:
        if (trace := self._by_instance.get(instance.id)) is None:
            trace = self._by_instance[instance.id] = InstanceTrace(instance, self.exchanges)
            self._nursery.start_soon(self._run, instance.id)
        trace.renew(server)
        return trace

    async def _run(self, id: str) -> None:
        await self._by_instance[id].run()
        del self._by_instance[id]
