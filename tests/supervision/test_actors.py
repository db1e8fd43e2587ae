"""The rules of the core: one task for each piece of state, and messages in order."""

import collections
import gc
import weakref

import pytest
import trio

from mcpsup import CallFailed, NotFound
from mcpsup.client.connection import Connection
from mcpsup.routing.held_calls import HeldCalls
from mcpsup.supervision.actor import Actor
from mcpsup.supervision.call_queue import CallQueue
from mcpsup.supervision.child import Child
from mcpsup.supervision.server_set import ServerSet
from mcpsup.supervision.standby import Standby
from mcpsup.supervision.subscriptions import Subscriptions
from mcpsup.supervision.table import ServerTable
from tests.simulation.world import simulate
from tests.support.memory import Server, outcome, supervise

CHANGES = {
    Child: "admit reconfigure handle step set_roots",
    CallQueue: "admit handle attach pause detach open_question close_question refuse_waiting",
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
    for cls, names in CHANGES.items():
        for name in names.split():
            watch(cls, name, getattr(cls, name))
    for seed in range(6):
        simulate(seed)
    assert used == set(CHANGES)
    assert {len(owners) for owners in tasks.values()} == {1}


async def test_a_call_to_a_known_name_goes_straight_to_its_actor(monkeypatch, autojump_clock):
    async with supervise(Server()) as sup:
        monkeypatch.delattr(HeldCalls, "send")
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
