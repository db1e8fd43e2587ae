"""Reading back what the servers have stored, after healing. `durability.py` judges what was read.

One read would give false verdicts, so there are four steps:

1. Read, make a few *control writes*, which meet no fault and no other call, and read again. A tool
   that shows none of those, or drops older writes for them, does not show all that is stored.
2. Keep reading while writes still turn up, since a server may store them after it has answered.
3. If the plan has faults that end a process, end the last ones too, so that what is only in memory
   is gone. For a sudden fault, do that as soon as one more write is answered: a server that answers
   before it saves must not pass because the faults happened to miss that moment.
4. Read again.
"""

import contextlib
import math
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from typing import Final

import attrs
import trio

from mcpsup.catalog.server_catalog import Entry
from mcpsup.chaos import durability, pages
from mcpsup.chaos.faults import FATAL, SUDDEN
from mcpsup.chaos.history import History, Readback
from mcpsup.chaos.markers import Markers
from mcpsup.chaos.plan import Plan
from mcpsup.errors import CallFailed, Error
from mcpsup.observe.states import State
from mcpsup.protocol.codec import Json
from mcpsup.routing.gateway import Gateway
from mcpsup.supervision.caller import Client
from mcpsup.supervision.reply import Outcome
from mcpsup.supervision.request import CallRequest

_CONTROL_WRITES: Final = 3  # of each tool, in case the server drops a write now and then
_QUIET: Final = 1  # seconds without news, after which a server has stored what it will
_LONGEST_WAIT: Final = 10  # for a control write to show
_ATTEMPTS: Final = 3
_MOST_PAGES: Final = 10_000


@attrs.define
class Verification:
    """Calls the tools of `--verify`, and leaves what they showed in the history."""

    gateway: Gateway
    client: Client
    history: History
    plan: Plan
    markers: Markers
    tools: Sequence[tuple[Entry, Json]]
    describe: Callable[[str, Outcome | None], str]  # a server's error, in words that are safe
    write: Callable[[str], Awaitable[None]]  # makes a control write with each tool of a server
    kill: Callable[[str], Awaitable[None]]

    async def perform(self) -> None:
        history = self.history
        history.verify_began = trio.current_time()
        history.readbacks = [Readback(server=one.server, tool=one.exposed) for one, _ in self.tools]
        await self._read_all()
        first, processes = [set(one.counts) for one in history.readbacks], len(history.processes)
        began = trio.current_time()
        for server in [*history.configs] * _CONTROL_WRITES:
            await self.write(server)
        lag = await self._read_until_settled(_LONGEST_WAIT) - began
        for readback, shown in zip(history.readbacks, first, strict=True):
            # Another process may well know less, and that is a loss.
            is_alone = history.configs[readback.server].replicas == 1
            if is_alone and processes == len(history.processes):
                readback.drops_older = not shown <= readback.counts.keys()
        if servers := self._holding_writes():
            for server in servers:
                await self._restart(server)
            # What is stored may still show late, as in a search index.
            await self._read_until_settled(min(_QUIET + lag, _LONGEST_WAIT))

    def _holding_writes(self) -> list[str]:
        """The servers to restart. A plan that ends no process does not ask what outlives one."""
        history = self.history
        if all(one.failure for one in history.readbacks):
            return []
        readers = {one.server for one in history.readbacks}
        writers = {call.server for call in history.calls if call.marker}
        # A reader comes last, since it may load the others' data only as it starts.
        return [
            name
            for name in [*sorted(writers - readers), *sorted(readers)]
            if self.plan.may_inject(name, FATAL)
            and not (name in history.down or history.configs[name].is_remote)
        ]

    async def _restart(self, server: str) -> None:
        if is_sudden := self.plan.may_inject(server, SUDDEN):
            await self.write(server)
        else:
            await trio.sleep(_QUIET)
        self.history.commands.append((trio.current_time(), server))
        if is_sudden:
            await self.kill(server)
        with trio.move_on_after(self.history.configs[server].connect_timeout):
            with contextlib.suppress(Error):  # the next read says so
                await self.gateway.commands.restart(server, now=True)

    async def _read_until_settled(self, longest: float) -> float:
        """Wait at most `longest` for a control write. Returns when they had all shown."""
        history, pause, fewest = self.history, 0.1, len(self.history.calls) + 1
        configs = [history.configs[one.server] for one in history.readbacks]
        patience = max(_QUIET, min(longest, max(one.timeout for one in configs)))
        news, shown = trio.current_time(), math.inf
        end = news + max(patience, *(one.max_timeout for one in configs))
        while True:
            began = trio.current_time()
            await self._read_all()
            missing = durability.missing(history)
            if not (is_behind := any(call.is_control for call in missing)):
                shown = min(shown, trio.current_time())
            if len(missing) < fewest:
                fewest, news = len(missing), trio.current_time()
            if not missing or began >= min(end, news + (patience if is_behind else _QUIET)):
                return min(shown, trio.current_time())
            await trio.sleep(pause := min(2 * pause, _QUIET))

    async def _read_all(self) -> None:
        for readback, (entry, arguments) in zip(self.history.readbacks, self.tools, strict=True):
            if entry.server in self.history.down:
                readback.failure = "its server stayed down."
                continue
            for attempt in range(_ATTEMPTS):
                await trio.sleep(attempt * _QUIET / 4)
                failure = await self._read(readback, entry, arguments)
                readback.failure = "" if failure is None else self.describe(entry.server, failure)
                if failure is None or self._is_down(entry.server, failure):
                    break

    def _is_down(self, server: str, failure: Outcome) -> bool:
        is_refused = isinstance(failure, CallFailed) and not failure.may_have_run
        return is_refused and self.gateway.servers.status()[server].state is not State.READY

    async def _read(self, readback: Readback, entry: Entry, arguments: Json) -> Outcome | None:
        """Read all its pages. Returns the error, if there is one."""
        counts: Counter[int] = Counter()
        asked: set[str] = set()
        following: Json | None = {}
        while following is not None and str(following) not in asked and len(asked) < _MOST_PAGES:
            asked.add(str(following))
            params = {"name": entry.own, "arguments": arguments | following}
            try:
                result = await self.gateway.calls.call(
                    CallRequest(self.client, "tools/call", params, entry.server)
                )
            except Error as error:
                return error
            if result.get("isError"):
                return result
            counts.update(self.markers.count_in(result))
            following = pages.continuation(result, entry.item)
        readback.counts, readback.time = counts, trio.current_time()
        readback.pages, readback.is_partial = len(asked), following is not None
        readback.ever_shown.update(counts)
        return None
