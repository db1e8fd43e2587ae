"""The clients of a shared local HTTP server each have a session with its one process."""

import contextlib

import pytest
import trio

from mcpsup import ServerEnded, Supervisor
from mcpsup.observe.streams import Broadcast
from mcpsup.supervision.caller import Client
from mcpsup.transports.base import LaunchFailed, ProcessGone, SessionLost
from tests.supervision.test_remote_sessions import Remote, said
from tests.support.memory import MODERN, config_of, text, tool
from tests.support.sessions import share


class Local(Remote):
    """Each owner's connection stands for a process, and takes its guests with it when it ends."""

    def __init__(self, **settings):
        super().__init__(**settings)
        self.settings["command"] = "in-memory"
        self.tools += [tool("host"), tool("fail")]
        self.hosts, self.host_of = [], {}

    @contextlib.asynccontextmanager
    async def __call__(self, config, receiver):
        if config.is_guest and not self.hosts[-1].is_alive:
            raise LaunchFailed(ProcessGone(cause="gone"))
        assert config.is_guest or not self.alive
        async with super().__call__(config, receiver) as session:
            self.hosts += [] if config.is_guest else [session]
            self.host_of[session] = len(self.hosts)
            try:
                yield session
            finally:
                if not config.is_guest:
                    self.end_guests()

    def end_guests(self):
        for session in self.processes:
            if session not in self.hosts:
                session._end(ProcessGone(cause="gone"))

    async def _call(self, process, params):
        result = await super()._call(process, params)
        if params["name"] == "fail":
            return text("no database") | {"isError": True}
        return text(self.host_of[process]) if params["name"] == "host" else result


@contextlib.asynccontextmanager
async def two_clients(server):
    async with share(server) as join:
        one, other = await join(), await join()
        assert [await said(peer) for peer in (one, one, other)] == ["1", "2", "1"]
        yield one, other, Supervisor(one.gateway, Client())


@pytest.fixture
def ends(monkeypatch):
    seen = []
    monkeypatch.setattr(
        Broadcast, "publish", lambda _, event: isinstance(event, ServerEnded) and seen.append(event)
    )
    return seen


async def slow_call(peer):
    id = await peer.start("tools/call", name="a__host", arguments={"sleep": 5})
    await trio.sleep(1)
    return id


async def text_of(peer, id):
    return (await peer.expect(id=id))["result"]["content"][0]["text"]


@pytest.mark.parametrize("stateful", [False, True])
async def test_a_session_ends_without_the_process(stateful, autojump_clock):
    setup = {"afterStart": [{"tool": "host"}], "beforeStop": "fail", "stateful": stateful}
    async with share(server := Local(**setup)) as join:
        one, other = await join(), await join()
        assert [await said(peer) for peer in (one, one, other)] == ["2", "3", "2"]
        one.session.close()
        server.process._end(SessionLost(cause="lost"))
        await trio.sleep(1)
        await said(other)
        assert await said(other, "host") == "1" and len(server.alive) == 2
        assert "fail" not in str(server.received("tools/call"))


@pytest.mark.parametrize("first", ["owner", "guests", "hang"])
async def test_a_crash_is_one_restart_and_one_report(first, ends, autojump_clock):
    async with two_clients(server := Local()) as (one, other, sup):
        if first == "hang":
            for session in server.processes:
                session.deaf = True
            await trio.sleep(60)
        elif first == "guests":
            server.end_guests()
            await trio.sleep(1)
        server.hosts[0].exit()
        await trio.sleep(1)
        assert [await said(peer, "host") for peer in (one, other)] == ["2", "2"]
        assert (sup.status()["a"].restarts, len(ends), len(server.processes)) == (1, 1, 6)


@pytest.mark.parametrize("cause", ["restart", "reload", "memory", "error"])
async def test_all_sessions_drain_before_the_process_is_replaced(cause, autojump_clock):
    server = Local(maxMemory="1MB", restart={"onError": ["no database"]})
    async with two_clients(server) as (one, other, sup), trio.open_nursery() as nursery:
        running = await slow_call(one)
        if cause == "restart":
            nursery.start_soon(sup.restart, "a")
        elif cause == "reload":
            entry = server.settings | {"args": ["new"]}
            nursery.start_soon(sup.reload, config_of({"a": server}, {"a": entry}))
        elif cause == "memory":
            server.hosts[0].size = 2**30
        else:
            await said(other, "fail")
        await trio.sleep(2)
        assert await said(other, "host") == "2"
        assert await text_of(one, running) == "1"
        assert await said(one, "host") == "2" and sup.status()["a"].restarts == 1


async def test_no_waiting_call_follows_a_named_error_in_another_session(autojump_clock):
    server = Local(maxConcurrency=1, restart={"onError": ["no database"]})
    async with two_clients(server) as (one, other, _):
        await one.start("tools/call", name="a__fail", arguments={"sleep": 2})
        await trio.sleep(1)
        assert await said(other, "host") == "2"


async def test_a_call_without_a_session_waits_out_a_broken_process(autojump_clock):
    async with share(Local(restart={"onError": ["no database"]})) as join:
        await said(await join(), "fail")
        assert await said(await join(MODERN, anonymous=True), "host") == "2"


@pytest.mark.parametrize("how", ["stop", "disable"])
async def test_a_stop_waits_for_every_session(how, autojump_clock):
    async with two_clients(server := Local()) as (one, other, sup):
        running, entry = await slow_call(one), server.settings

        async def switch(**more):
            await sup.reload(config_of({"a": server}, {"a": entry | more}))

        await (sup.stop("a") if how == "stop" else switch(disabled=True))
        assert await text_of(one, running) == "1"
        await trio.sleep(1)
        assert not server.alive
        await (sup.start("a") if how == "stop" else switch())
        assert await said(other, "host") == "2"


async def test_it_is_idle_only_when_all_sessions_are_and_any_wakes_it(autojump_clock):
    async with two_clients(server := Local(idleStop=3)) as (one, other, sup):
        assert await text_of(one, await slow_call(one)) == "1"
        await trio.sleep(2)
        assert await said(other) == "2"
        await trio.sleep(4)
        assert not server.alive and sup.status()["a"].state == "idle"
        assert await said(one, "host") == "2"


async def test_waiting_calls_learn_why_the_process_does_not_start(autojump_clock):
    async with two_clients(server := Local(restart={"maxRestarts": 2})) as (one, other, _):
        server.failing_starts = 2
        server.hosts[0].exit()
        await trio.sleep(0.1)
        assert "exited with status 1" in await said(one)
        await trio.sleep(31)
        assert await said(other, "host") == "4"
