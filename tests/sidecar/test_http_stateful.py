"""Stateful servers on the network: hosts of both eras reach them, and gone clients free them."""

import json

import pytest
import trio
import trio_websocket

from mcpsup.protocol import translate
from mcpsup.supervision.pools import children
from tests.support.memory import MODERN, Server, config_of, text
from tests.support.memory_http import serving

HELLO = {"id": 0, "method": "initialize", "params": {"protocolVersion": "2024-11-05"}}
CALL = {"id": 1, "method": "tools/call", "params": {"name": "a__write"}}


def failure(result):
    return result.get("_meta", {}).get(translate.FAILURE, {}).get("kind")


async def is_modern(site, path="/mcp"):
    return MODERN in (await site.modern("server/discover", path))["supportedVersions"]


async def test_only_an_endpoint_with_a_stateful_server_asks_for_a_legacy_session(autojump_clock):
    async with serving({"a": Server(stateful=True), "b": Server()}) as site:
        paths = ["/mcp", "/servers/a/mcp", "/servers/b/mcp"]
        assert [await is_modern(site, path) for path in paths] == [False, False, True]
        assert await (await site.join()).call() == text("write")


async def test_a_modern_request_lists_and_calls_the_other_servers(autojump_clock):
    async with serving({"a": Server(stateful=True), "b": Server()}) as site:
        assert {one["name"][0] for one in (await site.modern("tools/list"))["tools"]} == {"b"}
        assert not failure(await site.modern("tools/call", name="b__write"))
        assert "legacy session" in str(await site.modern("tools/call", name="a__write"))


async def test_the_era_follows_a_reload(autojump_clock):
    async with serving(servers := {"a": Server()}) as site:
        for entry in ({"stateful": True}, {}, {"stateful": True, "disabled": True}):
            config = config_of(servers, {"a": entry})
            await site.gateway.commands.reload(lambda _, config=config: (config, None))
            assert await is_modern(site) == (entry != {"stateful": True})


@pytest.mark.parametrize("stream", ["none", "silent", "answering"])
async def test_a_session_keeps_its_process_only_while_it_shows_life(autojump_clock, stream):
    async def answer_pings():
        while ping := await listening.message():
            await client.post({"id": ping["id"], "result": {}})

    async with serving(server := Server(stateful=True)) as site:
        client = await site.join()
        listening = stream != "none" and await client.get()
        if stream == "answering":
            site.nursery.start_soon(answer_pings)
        await client.call()
        await trio.sleep(1790)
        assert len(server.alive) == 2
        await trio.sleep(20)
        assert len(server.alive) == 1 + (stream == "answering")
        assert failure(await client.call()) == (None if stream == "answering" else "state_lost")
        assert await client.call() == text("write")


async def test_without_a_stateful_server_a_listening_client_is_left_alone(autojump_clock):
    async with serving(Server()) as site:
        stream = await (await site.join()).get()
        with trio.move_on_after(2000) as waiting:
            await stream.message()
    assert waiting.cancelled_caught


async def open_sse(site):
    stream = await site.send("GET", "/sse", {})
    path = "/" + (await stream.event())["data"]
    return stream, lambda message: site.send("POST", path, {}, message)


@pytest.mark.parametrize("answers", [True, False])
async def test_an_sse_client_that_answers_no_ping_is_dropped(autojump_clock, answers):
    async with serving(server := Server(stateful=True)) as site:
        stream, post = await open_sse(site)
        await post(HELLO)
        await post(CALL)
        with trio.move_on_after(1900):
            while message := await stream.message():
                if answers and message.get("method") == "ping":
                    await post({"id": message["id"], "result": {}})
        await trio.sleep(1)
        assert len(server.alive) == 1 + answers


async def test_an_sse_client_that_reconnects_without_a_handshake_hears_that_its_state_is_gone(
    autojump_clock,
):
    async with serving(Server(stateful=True)) as site:
        stream, post = await open_sse(site)
        for expected in ("state_lost", None):
            await post(CALL)
            assert failure((await stream.message())["result"]) == expected


@pytest.mark.parametrize("answers", [True, False])
async def test_a_websocket_that_answers_no_ping_is_dropped(autojump_clock, answers):
    async with serving(server := Server(stateful=True)) as site, trio.open_nursery() as reader:
        socket = await trio_websocket.wrap_client_stream(
            reader, site.connect(), "localhost", "/mcp"
        )
        for message in (HELLO, CALL):
            await socket.send_message(json.dumps(message))
            await socket.get_message()
        if answers:
            await trio.sleep(1810)
        reader.cancel_scope.cancel()
        with trio.CancelScope(shield=True):
            await trio.sleep(0 if answers else 1810)
        assert len(server.alive) == 1 + answers


@pytest.mark.parametrize(("hangs_up", "seconds"), [(False, 60), (True, 5)])
async def test_an_abandoned_process_makes_way_for_a_new_client(
    autojump_clock, monkeypatch, hangs_up, seconds
):
    monkeypatch.setattr(children, "MAX_COPIES", 3)
    async with serving(server := Server(stateful=True, timeout=500)) as site:
        listening, working, quiet, new = [await site.join() for _ in range(4)]
        await listening.get()
        await listening.call()
        await working.start_and_lose(sleep=400)
        await quiet.call()
        if hangs_up:
            await (await quiet.get()).cut()
        await trio.sleep(seconds - 1)
        assert failure(await new.call()) == "overloaded"
        await trio.sleep(2)
        assert await new.call() == await listening.call() == text("write")
        assert len(server.alive) == 4
        await site.send("DELETE", "/mcp", new.headers)
        assert [failure(await quiet.call()) for _ in range(2)] == ["state_lost", None]


async def test_a_modern_notification_for_a_stateful_server_reaches_no_process(autojump_clock):
    async with serving(server := Server(stateful=True)) as site:
        headers = {"mcp-protocol-version": MODERN}
        await site.send("POST", "/servers/a/mcp", headers, {"method": "x/told"})
        assert await (await site.join()).call() == text("write")
    assert not server.received("x/told") and len(server.processes) == 2
