"""The rules of the core: one task for each piece of state, and messages in order."""

import collections
import gc
import weakref

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from mcpsup import CallFailed, NotFound
from mcpsup.client.connection import Connection
from mcpsup.routing.unrouted_calls import UnroutedCalls
from mcpsup.supervision.actor import Actor
from mcpsup.supervision.call_queue import CallQueue
from mcpsup.supervision.call_timers import CallTimers
from mcpsup.supervision.catalog_store import CatalogStore
from mcpsup.supervision.child import Child
from mcpsup.supervision.pools.pool import Pool
from mcpsup.supervision.server_set import ServerSet
from mcpsup.supervision.standby import Standby
from mcpsup.supervision.subscriptions import Subscriptions
from mcpsup.supervision.table import ServerTable
from tests.simulation.world import simulate
from tests.support.memory import Server, after, names, outcome, supervise, together, tool

CHANGES = {
    Child: "admit reconfigure handle step",
    Pool: "step reconfigure choose",
    CallQueue: "admit handle attach pause detach refuse_waiting",
    CallTimers: "set open_question close_question",
    Subscriptions: "subscribe unsubscribe restore detach",
    Standby: "keep take drop on_ended",
    ServerTable: "add reconfigure remove put hide reorder",
    ServerSet: "add perform",
}


def test_each_piece_of_state_is_changed_by_one_task(monkeypatch):
    tasks, used = collections.defaultdict(set), set()

    def watch(cls, name, real):
        def watched(self, *arguments, **options):
            # The dispatcher gives a new actor its first phase, before that actor's task exists.
            if not is_building:
                tasks[self].add(trio.lowlevel.current_task())
                used.add(cls)
            return real(self, *arguments, **options)

        monkeypatch.setattr(cls, name, watched)

    def build(self, *arguments, real=Actor.__init__, **options):
        is_building.append(self)
        real(self, *arguments, **options)
        is_building.pop()

    is_building = []
    monkeypatch.setattr(Actor, "__init__", build)
    for cls, methods in CHANGES.items():
        for name in methods.split():
            watch(cls, name, getattr(cls, name))
    for seed in range(6):
        simulate(seed)
    assert used == set(CHANGES)
    assert {len(owners) for owners in tasks.values()} == {1}


async def test_a_call_to_a_known_name_goes_straight_to_its_actor(monkeypatch, autojump_clock):
    async with supervise(Server()) as sup:
        monkeypatch.delattr(UnroutedCalls, "send")
        assert (await sup.call_tool("a__read")).text == "read"


@pytest.mark.parametrize("attempt", range(5))  # trio runs tasks in a random order
async def test_a_call_does_not_overtake_a_command_given_before_it(attempt, nursery):
    async def deny():
        given.set()
        await sup.rewrite({"a": {"denyTools": ["write"]}})

    given, server = trio.Event(), Server()
    async with supervise(server) as sup:
        nursery.start_soon(deny)
        await given.wait()
        assert isinstance(await outcome(sup.call_tool("a__write")), NotFound | CallFailed)
    assert not server.calls("write")


@pytest.mark.parametrize("attempt", range(5))
async def test_calls_lists_and_waits_see_a_start_that_was_given_before_them(attempt, nursery):
    async def start(server):
        given[server].set()
        await sup.start(server)

    given = {name: trio.Event() for name in "abc"}
    async with supervise({name: Server(start="manual") for name in given}) as sup:
        for server, use in {
            "a": lambda: sup.call_tool("a__read"),
            "b": lambda: sup.list_tools(server="b"),
            "c": lambda: sup.wait_ready("c"),
        }.items():
            nursery.start_soon(start, server)
            await given[server].wait()
            assert await use() != []
        await wait_all_tasks_blocked()


@pytest.mark.parametrize("attempt", range(5))
async def test_a_server_that_is_added_beside_a_reload_gets_its_rules(attempt, autojump_clock):
    async def reload():
        await sup.rewrite({"a": {}}, defaults={"denyTools": ["write"]})

    servers = {"a": Server()}
    async with supervise(servers) as sup:
        servers["b"] = Server()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(reload)
            nursery.start_soon(sup.add_server, "b", {"command": "in-memory"})
        assert "b__read" in await names(sup) and "b__write" not in await names(sup)


async def test_a_call_that_became_overdue_in_a_stall_ends_though_its_server_goes(autojump_clock):
    async def stall_and_remove():
        autojump_clock.jump(3)
        blocker.cancel()
        await trio.sleep(0.01)
        await sup.remove_server("a")

    async def block():
        with blocker:
            await sup.call_tool("a__write", {"sleep": 1000})

    blocker = trio.CancelScope()
    async with supervise(Server(maxConcurrency=1)) as sup:
        with trio.fail_after(10):
            overdue = sup.call_tool("a__put", timeout=2)
            _, failure, _ = await together(block(), overdue, stall_and_remove(), apart=0.1)
    assert not failure.may_have_run


async def test_a_name_that_a_ready_server_adds_frees_a_call_held_for_another(autojump_clock):
    def add_tool():
        ready.tools.append(tool("late"))
        ready.process.announce()

    slow, ready = Server(prefix="", connectTimeout=300), Server(prefix="", tools=[tool("x")])
    slow.start_delay = 200
    async with supervise({"slow": slow, "ready": ready}) as sup:
        with trio.fail_after(5):
            result, _ = await together(sup.call_tool("late"), after(1, add_tool))
    assert result.text == "late"


async def test_one_launchs_lists_are_never_saved_for_the_next(monkeypatch, autojump_clock):
    saved = []
    monkeypatch.setattr(CatalogStore, "save", lambda self, config, *_: saved.append(config.args))
    for turns in [*range(12)] * 3:
        async with supervise(server := Server(args=["old"]), savedCatalog=True) as sup:
            await trio.sleep(5)
            server.tools.append(tool("secret"))
            server.process.announce()
            server.failing_starts = 99
            for _ in range(turns):
                await trio.lowlevel.checkpoint()
            await sup.rewrite({"a": {"args": ["new"]}})
    assert set(saved) == {("old",)}


async def test_a_manual_server_that_is_enabled_while_it_drains_stays_stopped(autojump_clock):
    async with supervise(server := Server(start="manual")) as sup:
        await sup.start("a")
        result, *_ = await together(
            sup.call_tool("a__write", {"sleep": 10}),
            sup.rewrite({"a": {"start": "manual", "disabled": True}}),
            sup.rewrite({"a": {"start": "manual"}}),
            apart=1,
        )
        assert result.text == "write" and sup.status()["a"].state == "stopped"
        assert not server.alive and not await names(sup)


async def test_a_server_does_not_get_the_roots_of_a_removed_one_of_its_name(autojump_clock):
    servers = {"a": Server()}
    async with supervise(servers, roots=["file:///common"]) as sup:
        await sup.set_roots(["file:///private"], server="a")
        await sup.remove_server("a")
        await sup.add_server("a", {"command": "in-memory", "args": ["another"]})
        answer = await servers["a"].process.ask("roots/list")
    assert answer["result"] == {"roots": [{"uri": "file:///common"}]}


async def test_an_ended_worker_is_freed_without_a_garbage_collection(monkeypatch, autojump_clock):
    def note(self, *arguments, real=Connection.__init__):
        real(self, *arguments)
        owners.append(weakref.ref(arguments[0]))

    owners = []
    monkeypatch.setattr(Connection, "__init__", note)
    async with supervise(Server()) as sup:
        gc.disable()
        try:
            await sup.call_tool("a__read", {"crash": 1})
            await sup.restart("a")
            assert [one() is None for one in owners] == [True, True, False]
        finally:
            gc.enable()


async def test_starting_ten_times_the_servers_looks_at_actors_ten_times_as_often(
    monkeypatch, autojump_clock
):
    async def looks(count):
        before = len(seen)
        async with supervise({f"s{number}": Server() for number in range(count)}) as sup:
            await sup.wait_ready()
            await sup.list_tools()
        return len(seen) - before

    def counted(real):
        return property(lambda self: (seen.append(None), real.fget(self))[1])

    seen = []
    for name in ("state", "is_first_start"):
        monkeypatch.setattr(Actor, name, counted(getattr(Actor, name)))
    assert await looks(150) < 12 * await looks(15)
