"""Tracing an instance for as long as some page looks at its traffic, and no longer."""

import contextlib
from typing import Final

import trio

from mcpsup.console.exchanges import Exchanges
from mcpsup.control.client import InstanceClient
from mcpsup.control.trace_client import TraceClient
from mcpsup.errors import Error
from mcpsup.nurseries import open_plain_nursery

MAX_MESSAGE_BYTES: Final = 256 * 2**10

_LEASE: Final = 4  # seconds for which a page's question keeps the trace going
_CHECK_EVERY: Final = 0.1


class InstanceTrace:
    """One instance's trace. It covers the servers that pages have lately asked about."""

    def __init__(self, instance: InstanceClient, exchanges: Exchanges) -> None:
        self.problem: str | None = None
        self._instance = instance
        self._exchanges = exchanges
        self._leases: dict[str | None, float] = {}  # their ends, by server; None is for all
        self._traced: list[str] | None = None  # as `_wanted` gives them

    def renew(self, server: str | None) -> None:
        self._leases[server] = trio.current_time() + _LEASE

    def covers(self, server: str | None) -> bool:
        return self._traced is not None and (not self._traced or server in self._traced)

    async def run(self) -> None:
        """Until every lease has ended."""
        while (servers := self._wanted()) is not None:
            async with open_plain_nursery() as nursery:
                nursery.start_soon(self._keep_following, servers)
                while self._wanted() == servers:
                    await trio.sleep(_CHECK_EVERY)
                nursery.cancel_scope.cancel()

    def _wanted(self) -> list[str] | None:
        """The servers to trace, where none stands for all. None if there is to be no trace."""
        now = trio.current_time()
        self._leases = {server: end for server, end in self._leases.items() if end > now}
        if None in self._leases:
            return []
        return sorted(filter(None, self._leases)) or None

    async def _keep_following(self, servers: list[str]) -> None:
        while True:
            try:
                await self._follow(servers)
            except Error as error:
                self.problem = str(error)
            await trio.sleep(_LEASE)

    async def _follow(self, servers: list[str]) -> None:
        id = self._instance.id
        client = await TraceClient.open(
            self._instance, servers, preamble=False, max_bytes=MAX_MESSAGE_BYTES
        )
        self._traced, self.problem = servers, None
        try:
            with contextlib.closing(client):
                while batch := await client.receive():
                    for traced in batch:
                        self._exchanges.add(id, traced)
        finally:
            self._traced = None
            self._exchanges.note_end_of_trace(id)


class Traces:
    """The traces that are running, which all feed one history."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self.exchanges = Exchanges()
        self._nursery = nursery
        self._by_instance: dict[str, InstanceTrace] = {}

    def renew(self, instance: InstanceClient, server: str | None) -> InstanceTrace:
        if (trace := self._by_instance.get(instance.id)) is None:
            trace = self._by_instance[instance.id] = InstanceTrace(instance, self.exchanges)
            self._nursery.start_soon(self._run, instance.id)
        trace.renew(server)
        return trace

    async def _run(self, id: str) -> None:
        await self._by_instance[id].run()
        del self._by_instance[id]
