"""One chaos run: start, drive calls through faults, heal, verify, and stop."""

import contextlib
import itertools
import json
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Final

import attrs
import trio

from mcpsup.catalog import overrides
from mcpsup.catalog.server_catalog import Entry
from mcpsup.chaos import evidence
from mcpsup.chaos.checker import hang_bound
from mcpsup.chaos.faults import FATAL, THROTTLING
from mcpsup.chaos.history import CallRecord, Fault, History
from mcpsup.chaos.launcher import FaultyLauncher
from mcpsup.chaos.markers import PLACEHOLDER, Markers
from mcpsup.chaos.plan import Plan, has_marker, servers_for
from mcpsup.chaos.received_calls import TAG
from mcpsup.chaos.verification import Verification
from mcpsup.config.model import Config
from mcpsup.errors import CallFailed, ConfigError, Error
from mcpsup.nurseries import open_plain_nursery
from mcpsup.observe.events import Event, ServerHung
from mcpsup.observe.states import State
from mcpsup.observe.streams import Broadcast, EventStream
from mcpsup.platform import own_process, process_groups
from mcpsup.protocol.codec import Json
from mcpsup.protocol.revisions import TOOLS
from mcpsup.routing.gateway import Gateway, open_gateway
from mcpsup.supervision.caller import Client
from mcpsup.supervision.list_refresher import GAP
from mcpsup.supervision.replay import is_repeatable
from mcpsup.supervision.reply import Outcome, Reply
from mcpsup.supervision.request import CallRequest
from mcpsup.text import quoted, suggestion, summary

_PAUSE: Final = 0.02
_SLACK: Final = 1


@attrs.frozen
class _Load:
    server: str
    method: str
    params: Json
    tool: str = ""
    is_write: bool = False
    is_read_only: bool = False
    is_marked: bool = False


async def perform(
    config: Config, plan: Plan, tell: Callable[[Event | Fault, float], None]
) -> History:
    """`tell` also gets the time since the calls began."""

    def show(what: Event | Fault) -> None:
        tell(what, trio.current_time() - history.began if history.began else 0)

    servers = servers_for(config, plan)
    config = attrs.evolve(config, servers=servers, audit_log=None, saved_catalog=False)
    history = History(configs=servers, slack=_SLACK)
    launcher, broadcast, client = FaultyLauncher(history), Broadcast(), Client(name="chaos")
    client.introduce({})
    before = _resources()
    async with open_plain_nursery() as nursery:
        nursery.start_soon(_record, broadcast.subscribe("info"), history, launcher, show)
        async with open_gateway(config, client, broadcast, None, launcher.open) as gateway:
            await _Run(gateway, client, launcher, history, plan, show).perform()
    history.ended = trio.current_time()
    history.expect("leftovers", None, "tasks and descriptors", before, _resources())
    history.expect("leftovers", None, "processes", [], await _survivors(launcher.groups))
    return history


async def _record(
    events: EventStream, history: History, launcher: FaultyLauncher, show: Callable[[Event], None]
) -> None:
    async for event in events:
        history.events.append((trio.current_time(), event))
        if isinstance(event, ServerHung):
            launcher.note_hang(str(event.server))
        show(event)


@attrs.define
class _Run:
    gateway: Gateway
    client: Client
    launcher: FaultyLauncher
    history: History
    plan: Plan
    show: Callable[[Fault], None]
    _answered: dict[str, float] = attrs.Factory(dict)  # when each one's latest good call began
    _latest: dict[str, object] = attrs.Factory(dict)  # each one's outcome
    _held: set[str] = attrs.Factory(set)  # servers that get no new call for now
    _markers: Markers = attrs.Factory(Markers)
    _is_over: bool = False

    async def perform(self) -> None:
        await self.gateway.waits.until(self._has_started)
        loads = list(self._loads())
        readers = [(self._find(name), arguments) for name, arguments in self.plan.verify]
        for name, arguments in self.plan.first_calls:
            params = {"name": name, "arguments": arguments}
            await self.gateway.calls.call(CallRequest(self.client, "tools/call", params))
        self.history.began = trio.current_time()
        async with open_plain_nursery() as callers:
            for load in loads * self.plan.callers:
                callers.start_soon(self._keep_calling, load)
            async with open_plain_nursery() as nursery:
                for server in self.history.configs:
                    nursery.start_soon(self._harm_and_heal, server)
            self._is_over = True
        async with open_plain_nursery() as nursery:
            for server in self.history.configs:
                nursery.start_soon(self._expect_true_catalog, server)
        if readers:
            await self._verify(readers, loads)

    async def _verify(self, readers: list[tuple[Entry, Json]], loads: list[_Load]) -> None:
        history = self.history

        async def write(server: str) -> None:
            for load in loads:
                if load.is_marked and load.server == server and server not in history.down:
                    (await self._call(load)).is_control = True

        await Verification(
            self.gateway,
            self.client,
            history,
            self.plan,
            self._markers,
            readers,
            self._describe,
            write,
            self.launcher.kill_all,
        ).perform()
        for time, server in history.commands:
            if self.gateway.servers.status()[server].state is not State.READY:
                self._note_if_down(server, time)
                history.expect("recovery", server, "after the last restart", "up", "down")

    def _has_started(self) -> bool:
        statuses = self.gateway.servers.status()
        for name, status in statuses.items():
            if status.last_failure:
                is_unreached = self.launcher.is_out_of_reach(name)
                why = "it cannot be reached. Try `mcpsup check`." if is_unreached else None
                message = f"before any fault: {why or status.last_failure}"
                raise CallFailed("unavailable", name, message)
        return all(status.state is State.READY for status in statuses.values())

    def _find(self, name: str) -> Entry:
        catalog = self.gateway.catalog
        if (entry := catalog.find(TOOLS, name)) is None:
            if withheld := self.gateway.servers.lock_refusal(name, catalog.possible_owners(name)):
                raise withheld
            advice = suggestion(name, (one.exposed for one in catalog.entries(TOOLS)))
            raise ConfigError(f"Unknown tool {quoted(name)}.{advice}")
        return entry

    def _check_marker(self, entry: Entry, arguments: Json) -> None:
        """A marker that never reaches the server would be taken for a lost write."""
        config, params = self.history.configs[entry.server], {"arguments": arguments}
        sent = overrides.with_fixed_arguments(config, entry.own, params, entry.item)["arguments"]
        if has_marker(arguments) and not has_marker(sent):
            raise ConfigError(
                f"{{id}} is in an argument of {quoted(entry.exposed)} that toolOverrides fixes. "
                "Put it in another."
            )

    def _loads(self) -> Iterator[_Load]:
        unused = dict(self.history.configs)
        for name, arguments in self.plan.calls:
            entry = self._find(name)
            unused.pop(entry.server, None)
            self._check_marker(entry, arguments)
            yield _Load(
                entry.server,
                "tools/call",
                {"name": entry.own, "arguments": arguments},
                tool=name,
                is_write=not is_repeatable(self.history.configs[entry.server], "tools/call", entry),
                is_read_only=bool(entry.item.get("annotations", {}).get("readOnlyHint")),
                is_marked=has_marker(arguments),
            )
        for server in unused:
            server_info = self.gateway.servers.server_info(server)
            yield _Load(server, server_info.kinds[0].method if server_info else TOOLS.method, {})

    async def _keep_calling(self, load: _Load) -> None:
        while not self._is_over:
            await self._call(load)
            await trio.sleep(_PAUSE)
            while load.server in self._held:
                await trio.sleep(_PAUSE)

    async def _call(self, load: _Load) -> CallRecord:
        history, server = self.history, load.server
        number, began = len(history.calls), trio.current_time()
        record = CallRecord(
            number=number,
            server=server,
            began=began,
            deadline=began + history.configs[server].max_timeout,
            is_write=load.is_write,
            tool=load.tool or load.method,
            marker=self._markers.of(number) if load.is_marked else "",
            is_read_only=load.is_read_only,
        )
        history.calls.append(record)
        text = json.dumps(load.params).replace("{n}", str(number))
        params = json.loads(text.replace(PLACEHOLDER, record.marker) if load.is_marked else text)
        request = CallRequest(self.client, load.method, params | {"_meta": {TAG: number}}, server)
        reply = Reply()
        with trio.move_on_at(record.deadline + 2 * _SLACK), contextlib.suppress(Error):
            await self.gateway.calls.call(request, reply)
        record.end(reply.verdict, trio.current_time())
        self._latest[server] = reply.outcome
        if record.is_answered:
            self._answered[server] = max(began, self._answered.get(server, began))
            if not record.succeeded and (server, record.tool) not in history.errors:
                history.errors[server, record.tool] = self._describe(server, reply.outcome)
        return record

    def _describe(self, server: str, error: Outcome | None) -> str:
        return summary(self.launcher.redact(server, evidence.error_text(error)), 300)

    async def _harm_and_heal(self, server: str) -> None:
        config, end = self.history.configs[server], self.history.began + self.plan.duration
        chance = random.Random(f"{self.plan.seed} {server}")
        is_first = True
        if self.plan.script:
            for fault in [one for one in self.plan.script if one.server == server]:
                await trio.sleep_until(self.history.began + fault.time)
                await self._strike_between_writes(server, fault.kind)
        for kind in () if self.plan.script else _shuffled(self.plan.faults, chance):
            pause = chance.uniform(0.1, 1) * min(1, self.plan.duration / 4)
            # Every server gets one, however slow its calls are and however often it is down.
            with trio.move_on_at(end + is_first * self._patience(server)) as waiting:
                if not is_first:
                    await self._recovery(server)
                await trio.sleep(pause)
                while not (self.launcher.target_of(server) or self._is_given_up(server)):
                    await trio.sleep(_PAUSE)
            if waiting.cancel_called:
                break
            is_first = False
            await self._strike(server, kind, config.health.timeout * chance.uniform(0.2, 0.5))
        await trio.sleep_until(end)
        await self._heal(server)

    async def _strike(self, server: str, kind: str, length: float) -> None:
        if (found := self.launcher.target_of(server)) is None:
            return
        target, record = found
        if kind in ("freeze", "delay", "cut", "tear", *THROTTLING):
            record.stalled = trio.current_time()
            record.is_frozen = kind == "freeze" and not self.history.configs[server].is_remote
        self.history.faults.append(fault := Fault(trio.current_time(), server, kind))
        if kind in FATAL:
            record.fatal_fault = fault
        self.show(fault)
        await target.inject(kind, length)

    async def _strike_between_writes(self, server: str, kind: str) -> None:
        """A script is to cost no caller anything."""
        length, calls = self.history.configs[server].health.timeout / 2, self.history.calls
        if kind in THROTTLING:  # which is harmless, and nothing without calls
            await self._strike(server, kind, length)
            return
        self._held.add(server)
        while any(one.server == server and one.is_write and not one.outcomes for one in calls):
            await trio.sleep(_PAUSE)
        await self._strike(server, kind, length)
        self._held.remove(server)

    async def _recovery(self, server: str) -> None:
        """Until a call that begins from now on is answered, or none ever can be."""
        since = trio.current_time()
        while self._answered.get(server, 0) <= since and not self._is_given_up(server):
            await trio.sleep(_PAUSE)

    def _is_given_up(self, server: str) -> bool:
        is_down = self.gateway.servers.status()[server].state in (State.FAILED, State.STOPPED)
        return is_down and self.history.configs[server].restart.policy != "always"

    def _patience(self, server: str) -> float:
        """How long a recovery may take."""
        config, status = self.history.configs[server], self.gateway.servers.status()[server]
        waits = config.restart.max_backoff + config.restart.cooldown
        return hang_bound(config, had_work=True) + waits + 5 * (status.start_duration or 0)

    async def _heal(self, server: str) -> None:
        since, found = trio.current_time(), "an answer"
        with trio.move_on_after(self._patience(server)):
            await self._recovery(server)
        if self._answered.get(server, 0) <= since:
            is_up = self.gateway.servers.status()[server].state is State.READY
            why = (is_up and self._latest.get(server)) or self.gateway.servers.actor(
                server
            ).why_not_ready()
            found = str(why).partition("\n")[0]
            self._note_if_down(server, since)
        self.history.expect("recovery", server, "after the last fault", "an answer", found)

    def _note_if_down(self, server: str, since: float) -> None:
        status = self.gateway.servers.status()[server]
        if failure := evidence.why_down(status, since, self.history):
            self.history.down[server] = failure

    async def _expect_true_catalog(self, server: str) -> None:
        """Of a server that announces its changes, once no call can cause any more."""
        server_info, lists = self.gateway.servers.server_info(server), self.gateway.catalog.lists
        if not (server_info and server_info.feature("tools", "listChanged")):
            return
        await trio.sleep(2 * GAP)
        if self.gateway.servers.status()[server].state is not State.READY:
            return
        with trio.move_on_after(self._patience(server)):  # it may crash again, for good
            await self.gateway.lists.entries(TOOLS, server)
            listed = set(lists(server)[TOOLS])
            with contextlib.suppress(Error):
                await self.gateway.lists.refresh(server)
            wrong = sorted(listed ^ set(lists(server)[TOOLS]))
            self.history.expect("convergence", server, "tools listed wrongly", [], wrong)


def _shuffled(faults: Sequence[str], chance: random.Random) -> Iterator[str]:
    """Round after round, so that even a short run has most kinds."""
    return itertools.chain.from_iterable(
        chance.sample(faults, len(faults)) for _ in (itertools.count() if faults else ())
    )


def _resources() -> tuple[int, int]:
    return trio.lowlevel.current_statistics().tasks_living, own_process.open_descriptors()


async def _survivors(groups: list[int]) -> list[int]:
    """The live processes in these groups, once a SIGKILL has had its time."""
    for _ in range(20):
        if not (found := process_groups.living_members(groups)):
            break
        await trio.sleep(0.05)
    return found
