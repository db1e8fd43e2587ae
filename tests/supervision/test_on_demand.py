"""Lazy starts, idle stops, the saved catalog and paced starts."""

import json

import pytest
import trio

from mcpsup import Warned
from mcpsup.supervision.start_limiter import HOLD, SLOTS
from tests.support.memory import Server, names, outcome, supervise, together, tool
from tests.support.processes import until

TOOLS = ["a__read", "a__write", "a__put"]


async def learn(**settings):
    async with supervise(Server(**settings), savedCatalog=True):
        pass


def saved_file(tmp_path):
    [path] = (tmp_path / "home/catalogs").iterdir()
    return path


async def test_a_lazy_server_runs_once_to_be_listed_and_then_for_calls(autojump_clock):
    async with supervise(server := Server(start="lazy")) as sup:
        await trio.sleep(3600)
        assert await names(sup) == TOOLS and sup.status()["a"].state == "idle" and not server.alive
        results = await together(*(sup.call_tool("a__write") for _ in range(50)))
        await trio.sleep(3600)
        assert {result.text for result in results} == {"write"} and server.alive == [2]
        assert sup.status()["a"].restarts == 0


async def test_an_idle_server_stops_and_its_users_are_told(autojump_clock):
    async with supervise(server := Server(idleStop=30)) as sup:
        await sup.call_tool("a__write", {"sleep": 100})
        await trio.sleep(29)
        assert server.alive
        await trio.sleep(2)
        assert not server.alive and server.process.stopped_gently
        assert (await sup.call_tool("a__write")).restarted


@pytest.mark.parametrize("stateful", [False, True])
async def test_a_subscription_or_state_keeps_a_server_running(stateful, autojump_clock):
    async with supervise(server := Server(idleStop=30, stateful=stateful)) as sup:
        await (sup.call_tool("a__write") if stateful else sup.subscribe("notes://a"))
        await trio.sleep(3600)
        assert server.alive == [1]
        await sup.unsubscribe("notes://a")
        await trio.sleep(61)
        assert bool(server.alive) == stateful


async def test_a_second_start_lists_everything_and_spawns_nothing():
    await learn(start="lazy", denyTools="write")
    async with supervise(server := Server(start="lazy"), savedCatalog=True) as sup:
        assert await names(sup) == TOOLS and len(await sup.list_prompts()) == 1
        assert sup.status()["a"].identity["name"] == "memory" and not server.processes
        server.tools.append(tool("new"))
        await sup.refresh()
    async with supervise(Server(start="lazy"), savedCatalog=True) as sup:
        assert await names(sup) == [*TOOLS, "a__new"]


async def test_a_saved_hint_does_not_make_a_write_repeatable():
    await learn(start="lazy")
    async with supervise(Server(start="lazy", tools=[tool("read")]), savedCatalog=True) as sup:
        assert (await outcome(sup.call_tool("a__read", {"crash": 1}))).kind == "outcome_unknown"


async def test_a_slow_server_is_listed_from_its_saved_catalog_and_a_manual_one_is_not():
    await learn()
    (server := Server()).start_delay = 3600
    async with supervise(server, wait=False, savedCatalog=True, startupWait=3600) as sup:
        assert await names(sup) == TOOLS
    async with supervise(Server(start="manual"), savedCatalog=True) as sup:
        assert await names(sup) == []
        assert (await outcome(sup.call_tool("a__read"))).kind == "unavailable"


@pytest.mark.parametrize("damage", ["launch", "torn", "edited", "newer"])
async def test_a_catalog_that_cannot_be_trusted_is_learned_again(damage, tmp_path):
    await learn(start="lazy")
    path = saved_file(tmp_path)
    text = {
        "launch": (text := path.read_text()),
        "torn": text[:100],
        "edited": text.replace('"inputSchema"', '"x"'),
        "newer": json.dumps(json.loads(text) | {"version": 2}),
    }[damage]
    path.write_text(text)
    server = Server(start="lazy", env={"KEY": "other"} if damage == "launch" else {})
    async with supervise(server, savedCatalog=True) as sup:
        assert await names(sup) == TOOLS and server.alive
    assert (path.read_text() == text) == (damage in ("launch", "newer"))


async def test_an_unwritable_state_folder_costs_only_the_cache(tmp_path):
    (tmp_path / "home").touch()
    async with supervise(Server(start="lazy"), savedCatalog=True) as sup:
        assert (await sup.call_tool("a__read")).text == "read"
    assert ["cannot be saved" in one.message for one in sup.seen(Warned)] == [True]


async def test_starts_are_paced_and_a_hung_one_holds_up_nobody(autojump_clock):
    servers = {f"s{number}": Server() for number in range(95)}
    for number, server in enumerate(servers.values()):
        server.start_delay = 3600 if number < SLOTS else 0.1
    async with supervise(servers, wait=False) as sup:
        await sup.call_tool("s94__read")
        assert trio.current_time() < HOLD
        await sup.wait_ready("s93")
        assert trio.current_time() < HOLD + 1
    starts = [server.start_times[0] for server in list(servers.values())[:94]]
    assert max(starts.count(time) for time in starts) == SLOTS


@pytest.mark.parametrize(
    ("inherited", "changed", "is_kept"),
    [
        (["SCOPE"], "SCOPE", False),
        (["SCOPE"], "API_TOKEN", True),
        (True, "API_TOKEN", False),
        (True, "WINDOW", True),
    ],
)
async def test_a_catalog_is_saved_for_inherited_variables(inherited, changed, is_kept, monkeypatch):
    monkeypatch.setenv(changed, "one")
    await learn(start="lazy", inheritEnv=inherited)
    monkeypatch.setenv(changed, "two")
    async with supervise(server := Server(start="lazy", inheritEnv=inherited), savedCatalog=True):
        assert bool(server.processes) != is_kept


async def test_a_server_that_was_added_and_removed_leaves_no_catalog(tmp_path):
    servers = {"a": Server()}
    async with supervise(servers, savedCatalog=True) as sup:
        servers["b"] = Server()
        await sup.add_server("b", {"command": "other"})
        await until(lambda: len([*tmp_path.glob("home/catalogs/*.json")]) == 2)
        await sup.remove_server("b")
        await sup.remove_server("a")
    assert saved_file(tmp_path)
