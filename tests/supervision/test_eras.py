"""A server of both eras is spoken to in its clients' eras."""

import pytest
import trio

from mcpsup import ServerError
from mcpsup.supervision.caller import Client
from mcpsup.supervision.request import CallRequest
from tests.support.eras import BothEras
from tests.support.memory import MODERN, Server, config_of, outcome, refuse, supervise, tool
from tests.support.sessions import LEGACY, connect, share
from tests.support.tasks import EXTENSION

ERAS = {LEGACY: "legacy", MODERN: "modern"}
in_both_orders = pytest.mark.parametrize(("first", "second"), [(LEGACY, MODERN), (MODERN, LEGACY)])


async def era_for(peer, name="a__read"):
    [block] = (await peer.call(name))["content"]  # so without a notice of a restart
    return block["text"]


async def tools_of(peer):
    return {one["name"] for one in (await peer.request("tools/list"))["result"]["tools"]}


@pytest.mark.parametrize("revision", ERAS)
@pytest.mark.parametrize("late", [0, 30])
async def test_the_only_client_decides_the_era_however_late_it_speaks(
    revision, late, autojump_clock
):
    async with connect(server := BothEras(), revision, late=late) as peer:
        assert f"a__only_{ERAS[revision]}" in await tools_of(peer)
        assert await era_for(peer) == ERAS[revision]
        assert (len(server.processes), server.eras) == (1 + bool(late), [ERAS[revision]])
        assert peer.gateway.servers.status()["a"].restarts == 0


async def test_a_client_that_falls_back_to_the_legacy_era_takes_its_server_along(autojump_clock):
    async with connect(BothEras(), MODERN) as peer:
        peer.revision = LEGACY
        await peer.greet()
        assert await era_for(peer) == "legacy"


@pytest.mark.parametrize("revision", ERAS)
async def test_a_crash_in_the_handshake_does_not_change_the_era(revision, autojump_clock):
    async def die_once(process, request):
        server.on.clear()
        process.exit()

    async with connect(server := BothEras(), revision) as peer:
        await era_for(peer)
        server.on = {"initialize": die_once, "server/discover": die_once}
        server.kill()
        await trio.sleep(30)
        assert len(server.processes) == 3 and server.eras == [ERAS[revision]]


async def test_the_library_gets_the_era_in_which_a_local_server_keeps_its_state(autojump_clock):
    async with supervise(BothEras()) as sup:
        assert (await sup.call_tool("a__read")).text == "legacy"


@in_both_orders
async def test_a_shared_server_runs_twice_only_for_clients_of_both_eras(
    first, second, autojump_clock
):
    async with share(server := BothEras()) as join:
        one = await join(first)
        assert await era_for(one) == ERAS[first] and server.eras == [ERAS[first]]
        other = await join(second)
        for peer, own, foreign in ((one, first, second), (other, second, first)):
            assert await era_for(peer, f"a__only_{ERAS[own]}") == ERAS[own]
            names = await tools_of(peer)
            assert f"a__only_{ERAS[own]}" in names and f"a__only_{ERAS[foreign]}" not in names
        assert server.eras == [ERAS[first], ERAS[second]]
    assert not server.alive


@in_both_orders
async def test_each_era_keeps_its_process_through_crashes_and_reloads(
    first, second, autojump_clock
):
    async with share(server := BothEras()) as join:
        peers = [await join(first), await join(second)]
        await trio.sleep(1)
        for process in server.processes:
            process.exit()
        await trio.sleep(5)
        assert [await era_for(peer) for peer in peers] == [ERAS[first], ERAS[second]]
        await peers[0].gateway.commands.restart("a", now=False)
        await trio.sleep(5)
        assert sorted(server.eras) == ["legacy", "modern"]
        await peers[0].gateway.commands.stop("a", now=False)
        assert not server.alive


@in_both_orders
async def test_a_server_that_cannot_run_twice_serves_both_eras_once(first, second, autojump_clock):
    server = BothEras()
    async with share(server) as join:
        assert await era_for(await join(first)) == ERAS[first]
        server.is_exclusive, started = True, len(server.processes)
        for _ in range(3):
            assert await era_for(await join(second)) == ERAS[first]
        assert len(server.processes) == started + 1


@pytest.mark.parametrize("server", [{}, {"modern": True, "on": {"initialize": refuse(-32602)}}])
async def test_a_shared_server_of_one_era_is_started_once(server, autojump_clock):
    async with share(server := Server(**server)) as join:
        for revision in (MODERN, LEGACY, MODERN):
            assert await era_for(await join(revision)) == "read"
        assert len(server.processes) == 1


@in_both_orders
async def test_a_modern_server_that_might_speak_both_is_tried_once(first, second, autojump_clock):
    async with share(server := Server(modern=True)) as join:
        for revision in (first, second) * 2:
            assert await era_for(await join(revision)) == "read"
        await trio.sleep(5)
        assert (len(server.processes), len(server.alive)) == (2, 1)
        await (await join()).gateway.commands.restart("a", now=True)
        await trio.sleep(5)
        assert (len(server.processes), len(server.alive)) == (3, 1)


@in_both_orders
async def test_a_server_whose_probe_decides_nothing_serves_both(first, second, autojump_clock):
    server = BothEras()
    server.is_fixed_by_probe = False
    async with share(server) as join:
        for revision in (first, second):
            assert await era_for(await join(revision)) == ERAS[revision]


async def test_a_shared_modern_server_that_exits_on_initialize_is_served(autojump_clock):
    async def die(process, request):
        process.exit()

    async with share(Server(modern=True, on={"initialize": die}, restart="never")) as join:
        assert await era_for(await join(LEGACY)) == "read"


async def test_a_shared_server_that_exits_on_the_probe_is_not_probed_again(autojump_clock):
    async def die(process, request):
        process.exit()

    async with share(server := Server(on={"server/discover": die}, restart="never")) as join:
        assert await era_for(await join(MODERN)) == "read"
        assert len(server.received("server/discover")) == 1


async def test_a_stateful_servers_copies_have_their_own_clients_eras(autojump_clock):
    async with share(BothEras(stateful=True)) as join:
        assert [await era_for(await join(revision)) for revision in ERAS] == list(ERAS.values())


async def reload(peer, server, **changes):
    config = config_of({"a": server}, {"a": server.settings | changes})
    await peer.gateway.commands.reload(lambda old: (config, None), wait=False)
    await trio.sleep(5)


@in_both_orders
async def test_each_era_keeps_its_process_when_the_command_changes(first, second, autojump_clock):
    async with share(server := BothEras()) as join:
        peers = [await join(first), await join(second)]
        await reload(peers[0], server, args=["new"])
        assert [await era_for(peer) for peer in peers] == [ERAS[first], ERAS[second]]


async def test_a_tool_needs_a_task_if_the_legacy_copy_says_so(autojump_clock):
    async def list_tools(process, request):
        listing = await process.usual(request)
        needs_task = {"execution": {"taskSupport": "required"}} if process.era == "legacy" else {}
        return {"tools": [one | needs_task for one in listing["tools"]]}

    server = BothEras(on={"tools/list": list_tools})
    server.capabilities["tasks"] = {"requests": {"tools": {"call": {}}}}
    async with share(server) as join:
        assert [await era_for(await join(one)) for one in (MODERN, LEGACY)] == ["modern", "legacy"]
        assert "task" in server.calls("read")[-1]["params"]


async def test_a_call_is_replayed_only_if_its_own_copy_calls_it_a_read(autojump_clock):
    async def list_tools(process, request):
        await process.usual(request)
        return {"tools": [tool("read", readOnlyHint=process.era == "legacy")]}

    async with share(server := BothEras(on={"tools/list": list_tools})) as join:
        await join(LEGACY)
        assert (await (await join(MODERN)).call("a__read", crash=1))["isError"]
        assert len(server.calls("read")) == 1


async def test_a_second_copy_does_not_start_beside_a_manual_server(autojump_clock):
    async with share(server := BothEras()) as join:
        peers = [await join(LEGACY), await join(MODERN)]
        await reload(peers[0], server, disabled=True)
        await reload(peers[0], server, disabled=False, start="manual")
        assert not server.alive
        await peers[0].gateway.commands.start("a")
        assert [await era_for(peer) for peer in peers] == ["legacy", "modern"]


@in_both_orders
async def test_a_subscription_outlasts_the_second_copy(first, second, autojump_clock):
    server = BothEras()
    server.resources = [{"uri": "a://doc", "name": "doc"}]
    server.capabilities["resources"] = {"subscribe": True}
    async with share(server) as join:
        await era_for(await join(first))
        peer = await join(second)
        if second == MODERN:
            wanted = {"resourceSubscriptions": ["a://doc"]}
            await peer.start("subscriptions/listen", notifications=wanted)
        else:
            await peer.start("resources/subscribe", uri="a://doc")
        await trio.sleep(1)
        await reload(peer, server, protocol=ERAS[first])
        server.process.touch("a://doc")
        await trio.sleep(1)
        assert len(server.alive) == 1 and peer.notifications("resources/updated")


@in_both_orders
async def test_an_idle_server_wakes_in_its_callers_era_and_only_once(first, second, autojump_clock):
    async with share(server := BothEras(idleStop=10)) as join:
        server.is_exclusive, one = True, await join(first)
        await era_for(one)
        await trio.sleep(60)
        assert await era_for(await join(second)) == ERAS[second]
        assert (await one.call("a__read"))["content"][0]["text"] == ERAS[second]
        assert server.eras == [ERAS[second]]


async def test_the_command_line_uses_the_process_that_there_is(autojump_clock):
    async with share(server := BothEras()) as join:
        await era_for(peer := await join(MODERN))
        result = await peer.gateway.calls.call(
            CallRequest(Client(), "tools/call", {"name": "a__read"})
        )
        assert result["content"][0]["text"] == "modern" and server.eras == ["modern"]


async def needs_modern_tasks(process, request):
    if process.era == "legacy" and request["params"]["name"] == "write":
        raise ServerError(-32021, "this needs a task", {"requiredCapabilities": EXTENSION})
    return await process.usual(request)


async def test_a_tool_that_runs_only_as_a_modern_task_gets_a_modern_process(autojump_clock):
    async with supervise(server := BothEras(on={"tools/call": needs_modern_tasks})) as sup:
        for _ in range(2):
            assert [(await sup.call_tool(f"a__{name}")).text for name in ("write", "read")] == [
                "modern",
                "legacy",
            ]
        assert server.eras == ["legacy", "modern"]
        assert "a__only_modern" not in [tool.name for tool in await sup.list_tools()]


@pytest.mark.parametrize("settings", [{}, {"protocol": "legacy"}, {"stateful": True}])
async def test_without_a_modern_process_that_tools_refusal_stands(settings, autojump_clock):
    server = BothEras(on={"tools/call": needs_modern_tasks}, **settings)
    server.is_exclusive = True
    async with supervise(server) as sup:
        assert (await outcome(sup.call_tool("a__write"))).code == -32021
        assert len(server.processes) == (1 if settings else 2)
