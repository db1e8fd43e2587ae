"""No call runs before its process has the current roots."""

import pytest
import trio

from mcpsup.observe.streams import Broadcast
from mcpsup.sidecar.client_view import View
from mcpsup.sidecar.session import Session
from mcpsup.supervision.caller import Client
from tests.support.memory import (
    MODERN,
    Process,
    Server,
    open_memory_gateway,
    outcome,
    supervise,
    text,
)
from tests.support.sessions import LEGACY, Peer, connect, share

START, CHANGE = "notifications/initialized", "notifications/roots/list_changed"
HAS_ROOTS = {"roots": {"listChanged": True}}


class Files(Server):
    """Like server-filesystem, it takes a moment to ask and one to apply. A call says its root."""

    def __init__(self, cues=(START, CHANGE), asks_after=0.1, **settings):
        super().__init__(**settings)
        self.cues, self.asks_after = cues, asks_after

    def _new_process(self, receiver):
        return FilesProcess(self, receiver)

    async def _call(self, process, params):
        await super()._call(process, params)
        return text(process.root)


class FilesProcess(Process):
    root, is_offered = "file:///default", False

    async def _take(self, message, nursery):
        self.is_offered |= "roots" in message.get("params", {}).get("capabilities", {})
        if message.get("method") in self.server.cues and self.is_offered:
            nursery.start_soon(self._take_roots)
        await super()._take(message, nursery)

    async def _take_roots(self):
        await trio.sleep(self.server.asks_after)
        roots = (await self.ask("roots/list")).get("result", {}).get("roots", [])
        await trio.sleep(0.05)
        self.root = roots[0]["uri"] if roots else self.root


async def root(sup):
    return (await sup.call_tool("a__read")).text


@pytest.mark.parametrize("settings", [{}, {"standby": True}, {"idleStop": 1}], ids=str)
async def test_every_process_has_them_by_its_first_call(settings, autojump_clock):
    async with supervise(server := Files(**settings), roots=["file:///one"]) as sup:
        assert await root(sup) == "file:///one"
        server.kill()
        assert await root(sup) == "file:///one"
        await sup.restart("a")
        assert await root(sup) == "file:///one"
        await trio.sleep(5)
        await sup.set_roots(["file:///two"])
        server.kill()
        assert await root(sup) == "file:///two"


@pytest.mark.parametrize(("cues", "starts"), [((START, CHANGE), 1), ((CHANGE,), 1), ((START,), 3)])
async def test_they_are_in_force_when_set_roots_returns(cues, starts, autojump_clock):
    async with supervise(server := Files(cues), roots=[]) as sup:
        await trio.sleep(1)
        for uri in ("file:///one", "file:///two"):
            await sup.set_roots([uri])
            assert await root(sup) == uri
    assert len(server.processes) == starts


async def test_they_hold_from_the_very_start_and_the_same_roots_change_nothing(autojump_clock):
    async with supervise(server := Files((START,)), roots=[]) as sup:
        for uri in ("file:///one", "file:///two", "file:///two"):
            await sup.set_roots([uri])
            assert await root(sup) == uri
    assert len(server.processes) == 2


async def test_a_server_that_asks_late_and_during_a_call_is_waited_for_next_time(autojump_clock):
    async with supervise(server := Files(asks_after=0.8), roots=["file:///one"]) as sup:
        await sup.call_tool("a__write", {"sleep": 2})
        for _ in range(2):
            server.kill()
            assert await root(sup) == "file:///one"


async def test_a_long_call_does_not_hold_up_set_roots_where_nobody_asks(autojump_clock, nursery):
    async with supervise(Files(cues=()), roots=[]) as sup:
        nursery.start_soon(outcome, sup.call_tool("a__write", {"block": 20}))
        await trio.sleep(1)
        await sup.set_roots(["file:///one"])
        assert trio.current_time() == 1


async def test_a_busy_server_has_them_before_the_call_that_waited(autojump_clock, nursery):
    async with supervise(Files(), roots=["file:///one"]) as sup:
        await root(sup)
        nursery.start_soon(sup.call_tool, "a__write", {"block": 20})
        await trio.sleep(1)
        await sup.set_roots(["file:///two"])
        assert await root(sup) == "file:///two"


async def test_set_roots_does_not_wait_for_a_process_that_is_leaving(autojump_clock, nursery):
    async with supervise(Files((START,)), roots=["file:///one"]) as sup:
        await root(sup)
        nursery.start_soon(outcome, sup.call_tool("a__write", {"sleep": 20}))
        await trio.sleep(1)
        await sup.set_roots(["file:///two"])
        began = trio.current_time()
        await sup.set_roots(["file:///three"])
        assert trio.current_time() == began and await root(sup) == "file:///three"


async def test_a_server_that_is_known_not_to_ask_is_not_waited_for(autojump_clock):
    async with supervise(server := Files(cues=()), roots=["file:///one"]) as sup:
        await root(sup)
        await sup.set_roots(["file:///two"])
        assert (learnt := trio.current_time()) < 0.7
        server.kill()
        await root(sup)
        await sup.set_roots(["file:///three"])
        await root(sup)
        assert trio.current_time() == learnt


async def test_roots_that_a_reload_brings_reach_shared_and_private_processes(autojump_clock):
    async with share(server := Files(stateful=True)) as join:
        peer = await join()
        assert (await peer.call("a__read"))["content"][0]["text"] == "file:///default"
        for uri in ("file:///one", "file:///two"):
            await peer.gateway.commands.set_roots([{"uri": uri}])
            results = [await peer.call("a__read") for _ in range(2)]
            assert results[-1]["content"][0]["text"] == uri
            assert results[0].get("isError") or results[0] == results[1]  # told of lost state
        assert len(server.alive) == 2


async def give_roots(peer, uri):
    question = await peer.expect(method="roots/list")
    await trio.sleep(1)
    await peer.write(id=question["id"], result={"roots": [{"uri": uri}]})


async def test_a_call_waits_for_a_hosts_slow_answer_and_follows_its_changes(autojump_clock):
    async with connect(Files(), capabilities=HAS_ROOTS) as peer:
        for uri in ("file:///one", "file:///two"):
            id = await peer.start("tools/call", name="a__read")
            await give_roots(peer, uri)
            assert (await peer.expect(id=id))["result"]["content"][0]["text"] == uri
            await peer.write(method=CHANGE)


async def test_a_host_that_never_gives_its_roots_does_not_block_calls(autojump_clock):
    async with connect(Files(), capabilities=HAS_ROOTS) as peer:
        assert (await peer.call("a__read"))["content"][0]["text"] == "file:///default"


async def test_a_host_that_introduces_itself_late_is_asked_too(autojump_clock, nursery):
    client, peer = Client(), Peer(LEGACY, HAS_ROOTS)
    async with open_memory_gateway({"a": Files()}, client, Broadcast()) as gateway:
        peer.session = Session(View(gateway), client, peer.take, nursery)
        await trio.sleep(30)
        await peer.greet()
        id = await peer.start("tools/call", name="a__read")
        await give_roots(peer, "file:///one")
        assert (await peer.expect(id=id))["result"]["content"][0]["text"] == "file:///one"


async def test_a_modern_host_is_asked_in_its_first_call(autojump_clock):
    async with connect(server := Files(), MODERN, capabilities=HAS_ROOTS) as peer:
        await trio.sleep(100)
        asked = await peer.call("a__read")
        [(key, request)] = asked["inputRequests"].items()
        assert request["method"] == "roots/list" and not server.calls("read")
        answers = {key: {"roots": [{"uri": "file:///one"}]}}
        reply = await peer.request(
            "tools/call", name="a__read", inputResponses=answers, requestState=asked["requestState"]
        )
        assert reply["result"]["content"][0]["text"] == "file:///one"
