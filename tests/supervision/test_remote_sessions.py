"""Each client of a shared remote server has a session of its own, as it would directly."""

from collections import Counter

import pytest
import trio

from mcpsup.protocol.revisions import TOOLS
from mcpsup.supervision.pools import children
from tests.support.memory import MODERN, Process, Server, text, tool
from tests.support.sessions import LEGACY, share


class Remote(Server):
    """A process stands for a session. `count` counts in it, and `enable` adds a tool to it."""

    def __init__(self, **settings):
        names = ("count", "enable", "ask", "roots")
        super().__init__(tools=list(map(tool, names)), **settings)
        self.settings |= {"command": "", "url": "http://127.0.0.1:1/mcp"}
        self.counts, self.enabled = Counter(), {}
        self.on["tools/list"] = self._list

    async def _list(self, process, request):
        return {"tools": [*self.tools, *self.enabled.get(process, [])]}

    async def _call(self, process, params):
        await super()._call(process, params)
        if params["name"] == "enable":
            self.enabled[process] = [tool(params["arguments"]["name"])]
            process.announce()
        elif params["name"] == "ask":
            return text((await process.ask("elicitation/create", {"message": "?"}))["result"])
        elif params["name"] == "roots":
            return text((await process.ask("roots/list"))["result"])
        self.counts[process] += 1
        return text(self.counts[process])


async def said(peer, name="count", /, **arguments):
    return (await peer.call(f"a__{name}", **arguments))["content"][0]["text"]


async def tools_of(peer):
    return {one["name"] for one in (await peer.request("tools/list"))["result"]["tools"]}


@pytest.mark.parametrize("revision", [LEGACY, MODERN])
async def test_a_sessions_state_stays_with_its_client(revision, autojump_clock):
    async with share(server := Remote()) as join:
        one, other = await join(), await join(revision)
        assert [await said(peer) for peer in (one, one, other, one)] == ["1", "2", "1", "3"]
        assert await said(await join(MODERN, anonymous=True)) == "1"
        before = len(server.alive)
        one.session.close()
        await trio.sleep(1)
        assert len(server.alive) == before - 1


async def test_a_server_without_sessions_is_connected_to_once(monkeypatch, autojump_clock):
    monkeypatch.setattr(Process, "has_session", False)
    async with share(server := Remote()) as join:
        assert [await said(await join()) for _ in range(2)] == ["1", "2"]
        assert len(server.processes) == 1


async def test_clients_that_call_at_once_are_each_asked_their_own_question(autojump_clock):
    async with share(Remote()) as join:
        peers = [await join(capabilities={"elicitation": {}}) for _ in range(2)]
        calls = [await peer.start("tools/call", name="a__ask") for peer in peers]
        for peer, call, action in zip(peers, calls, ("decline", "cancel"), strict=True):
            question = await peer.expect(method="elicitation/create")
            await peer.write(id=question["id"], result={"action": action})
            assert action in str(await peer.expect(id=call, method=None))


async def test_a_tool_that_a_session_enables_is_listed_to_its_client_alone(autojump_clock):
    async with share(Remote()) as join:
        one, other = await join(), await join()
        usual = await tools_of(other)
        await said(one, "enable", name="more")
        assert await said(one, "more") == "2"
        assert (await tools_of(one), await tools_of(other)) == (usual | {"a__more"}, usual)
        other.heard.clear()
        await said(other, "enable", name="more")
        await other.expect(method="notifications/tools/list_changed")
        assert await tools_of(other) == usual | {"a__more"}
        one.session.close()
        other.session.close()
        await trio.sleep(1)
        assert {f"a__{name}" for name in ("count", "enable", "ask", "roots")} == {
            entry.exposed for entry in one.gateway.catalog.entries(TOOLS, None)
        }


async def test_the_sessions_share_max_concurrency_in_turns(autojump_clock):
    async with share(server := Remote(maxConcurrency=1)) as join:
        busy, other = await join(), await join()
        await said(busy), await said(other)
        began, slow = trio.current_time(), {"name": "a__count", "arguments": {"sleep": 1}}
        calls = [(peer, await peer.start("tools/call", **slow)) for peer in [busy] * 3 + [other]]
        for peer, id in calls:
            assert "result" in await peer.expect(id=id)
        sent = [one for one in server.journal if one.get("method") == "tools/call"][2:]
        assert [one["time"] - began for one in sent] == [0, 1, 2, 3]
        assert sent[-1]["pid"] == sent[0]["pid"] != sent[2]["pid"]


async def test_the_configs_roots_apply_in_every_session(autojump_clock):
    async with share(Remote(), roots=["file:///allowed"]) as join:
        assert "file:///allowed" in await said(await join(capabilities={"roots": {}}), "roots")


async def test_past_the_limit_an_idle_session_makes_way(monkeypatch, autojump_clock):
    monkeypatch.setattr(children, "MAX_SESSIONS", 2)
    async with share(Remote()) as join:
        idle, busy, third, fourth = [await join() for _ in range(4)]
        await said(idle)
        for peer in (busy, third):
            await peer.start("tools/call", name="a__count", arguments={"sleep": 9})
            await trio.sleep(1)
        assert "2 clients have a session at work" in await said(fourth)
        await trio.sleep(9)
        first, notice = (await idle.call("a__count"))["content"]
        assert first["text"] == "1" and "restarted" in notice["text"]


@pytest.mark.parametrize("seconds", [0, 5])
async def test_a_clients_setup_follows_it_into_its_first_session(
    seconds, monkeypatch, autojump_clock
):
    monkeypatch.setattr(Process, "has_session", False)
    async with share(server := Remote(restoreTools="enable", restart={"overlap": True})) as join:
        one, newcomer = await join(), await join()
        arguments = {"name": "more", "sleep": seconds}
        login = await one.start("tools/call", name="a__enable", arguments=arguments)
        await trio.sleep(1)
        monkeypatch.setattr(Process, "has_session", True)
        await one.gateway.commands.restart("a")
        await said(one), await said(newcomer)
        await one.expect(id=login)
        await said(one), await said(newcomer)
        *_, its_own, other = server.calls("count")
        logins = {call["pid"] for call in server.calls("enable")}
        assert its_own["pid"] in logins and other["pid"] not in logins


async def test_another_clients_setup_does_not_follow_it(monkeypatch, autojump_clock):
    monkeypatch.setattr(Process, "has_session", False)
    async with share(server := Remote(restoreTools="enable")) as join:
        one, other = await join(), await join()
        await said(one, "enable", name="more"), await said(other)
        monkeypatch.setattr(Process, "has_session", True)
        await one.gateway.commands.restart("a")
        assert '"enable"' in await said(other) and await said(other) == "1"
        assert server.calls("count")[-1]["pid"] not in {it["pid"] for it in server.calls("enable")}


@pytest.mark.parametrize("overlap", [False, True])
async def test_calls_that_wait_when_sessions_begin_get_their_own(
    overlap, monkeypatch, autojump_clock
):
    monkeypatch.setattr(Process, "has_session", False)
    async with share(server := Remote(maxConcurrency=1, restart={"overlap": overlap})) as join:
        peers = [await join() for _ in range(3)]
        slow = {"name": "a__count", "arguments": {"sleep": 5}}
        calls = [await peer.start("tools/call", **slow) for peer in peers]
        await trio.sleep(1)
        monkeypatch.setattr(Process, "has_session", True)
        await peers[0].gateway.commands.restart("a")
        for peer, id in zip(peers, calls, strict=True):
            await peer.expect(id=id)
        assert len({call["pid"] for call in server.calls("count")}) == 3


class SingleThreaded(Remote):
    """A call with `blocks` holds up the answers in all sessions."""

    async def _call(self, process, params):
        if seconds := params["arguments"].get("blocks"):
            for session in self.processes:
                session.delay(seconds)
        return await super()._call(process, params)


@pytest.mark.parametrize("health", [{}, {"tool": {"tool": "roots"}, "failures": 1}])
@pytest.mark.parametrize("leaves", [False, True])
async def test_a_call_that_blocks_the_server_costs_no_other_session(health, leaves, autojump_clock):
    async with share(server := SingleThreaded(health=health), roots=["file:///a"]) as join:
        busy, other = await join(), await join()
        await said(busy), await said(other)
        await busy.start("tools/call", name="a__count", arguments={"blocks": 100})
        await trio.sleep(1)
        if leaves:
            busy.session.close()
        await trio.sleep(200)
        assert len(server.processes) == 3 and len(server.alive) == 3 - leaves


@pytest.mark.parametrize("health", [{}, {"tool": {"tool": "count"}}])
async def test_other_sessions_calls_do_not_spare_a_dead_one_for_ever(health, autojump_clock):
    async with share(server := Remote(health=health, timeout=30)) as join:
        busy, other = await join(), await join()
        await said(busy), await said(other)
        (dead := server.process).deaf = True
        for _ in range(30):
            await busy.start("tools/call", name="a__count", arguments={"sleep": 20})
            await trio.sleep(5)
        assert not dead.is_alive and len(server.processes) == 4


async def test_no_session_is_shared_while_only_some_replicas_have_one(monkeypatch, autojump_clock):
    monkeypatch.setattr(Process, "has_session", property(lambda process: process.pid != 3))
    async with share(server := Remote(replicas=2)) as join:
        await trio.sleep(1)
        server.processes[1].exit()
        await trio.sleep(1)
        assert [await said(await join()) for _ in range(4)] == ["1"] * 4
