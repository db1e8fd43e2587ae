"""Many hosts, one daemon."""

import json
import os
import shutil
import signal
import subprocess

import psutil
import pytest
import trio

from mcpsup import load_config
from mcpsup.control import client as control_client
from mcpsup.control import sockets
from mcpsup.control.config_identity import RETURNED
from mcpsup.daemon.replay import DaemonView
from mcpsup.observe.streams import Broadcast
from mcpsup.protocol.revisions import TOOLS
from mcpsup.routing.gateway import open_gateway
from mcpsup.sidecar.session import Session
from mcpsup.supervision.caller import Client
from tests.support.memory import Server, open_memory_gateway
from tests.support.processes import (
    IS_WINDOWS,
    MCPSUP,
    PATIENCE,
    SIGCONT,
    SIGKILL,
    SIGSTOP,
    Host,
    alive,
    send,
    wait_for,
)
from tests.support.sessions import LEGACY, Peer


def daemons():
    return [handle.pid for handle in trio.run(control_client.running)]


@pytest.fixture
def connect(bench):
    def start(*flags, greet=True, modern=False, linger="0", **variables):
        bench.env |= variables
        command = [*MCPSUP, "connect", "-c", "mcp.json", "--linger", linger, *flags]
        host = Host(bench.spawn(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE), modern)
        return (greet and host.greet(), host)[1]

    yield start
    bench.stack.close()
    wait_for(lambda: not daemons() and not any(alive(one["pid"]) for one in bench.journal()))


def test_a_race_starts_one_daemon_which_leaves_after_its_last_client(bench, connect):
    bench.write(bench.config())
    hosts = [connect(greet=False, modern=number == 0) for number in range(4)]
    for host in hosts:
        host.greet()
    [pid] = {host.text("a__pid") for host in hosts}
    assert bench.events().count("start") == len(daemons()) == 1
    for host in hosts[1:]:
        host.process.kill()
    assert hosts[0].text("a__pid") == pid


def test_calls_are_settled_by_the_usual_rules_when_the_daemon_dies(bench, connect):
    bench.write({"mcpServers": {"a": bench.entry(replayTools="block"), "b": bench.entry("b")}})
    host = connect()
    read, write = (
        host.start("tools/call", name=f"{one}__block", arguments={"seconds": 1}) for one in "ab"
    )
    wait_for(lambda: bench.calls("block") and bench.calls("block", "b"))
    [daemon] = daemons()
    send(daemon, SIGSTOP)
    wait_for(lambda: IS_WINDOWS or psutil.Process(daemon).status() == psutil.STATUS_STOPPED)
    unread = host.start("tools/call", name="b__write", arguments={"key": "k"})
    host.request("ping")
    send(daemon, SIGKILL)
    write, *others = answers(host, write, read, unread)
    assert write["_meta"]["mcpsup/failure"]["kind"] == "outcome_unknown"
    if IS_WINDOWS and others[1].get("isError"):  # the frozen daemon's pending read has taken it
        assert others[1]["_meta"]["mcpsup/failure"]["kind"] == "outcome_unknown"
        assert others[0]["content"][0]["text"] == "done" and not bench.calls("write", "b")
        return
    assert [one["content"][0]["text"] for one in others] == ["done", "k"]
    assert len(bench.calls("block", "b")) == len(bench.calls("write", "b")) == 1


def test_clients_with_other_credentials_never_share_a_process(bench, connect):
    def key_of(host):
        return json.loads(host.text("a__environment")).get("KEY")

    bench.write(bench.config())
    hosts = [connect(SECRET=secret, TERM=secret) for secret in ("one", "two")]
    assert len({host.text("a__pid") for host in hosts}) == 1
    bench.write(bench.config(env={"KEY": "${SECRET}"}))
    assert [wait_for(lambda host=host: key_of(host)) for host in hosts] == ["one", "two"]
    wait_for(lambda: len(daemons()) == 2)
    assert connect(SECRET="two").text("a__pid") == hosts[1].text("a__pid")


def test_edits_that_bring_or_drop_a_variable_touch_no_other_server(bench, connect):
    bench.write(bench.config(inheritEnv=True))
    host = connect(SECRET="one", **{"BASH_FUNC_module%%": "() { :; }"})
    pid = host.text("a__pid")
    for settings, status in [({}, 0), ({"timeout": "soon"}, 2), ({"disabled": True}, 0)]:
        config = bench.config(inheritEnv=True)
        config["mcpServers"]["b"] = bench.entry("b", env={"KEY": "${SECRET}"}, **settings)
        bench.write(config)
        assert bench.run("reload").returncode == status and host.text("a__pid") == pid


def test_a_stopped_servers_names_and_a_shutdown_reach_the_host(bench, connect):
    bench.write(bench.config())
    host = connect(linger="20")
    assert bench.run("stop", "a").returncode == 0
    wait_for(lambda: host.request("tools/list")["result"]["tools"] == [])
    result = host.request("tools/call", name="a__pid")["result"]
    assert result["_meta"]["mcpsup/failure"] == {
        "kind": "unavailable",
        "server": "a",
        "mayHaveRun": False,
    }
    assert bench.run("shutdown", "-c", "mcp.json").returncode == 0
    assert host.process.wait(PATIENCE) == 0 and not daemons()


def test_a_frozen_daemons_servers_end_before_the_next_ones_start(bench, connect):
    (bench.folder / "sitecustomize.py").write_text(
        "from mcpsup.daemon import client\nclient._PATIENCE = 2"
    )
    bench.write(bench.config())
    first = connect()
    old, [daemon] = first.text("a__pid"), daemons()
    send(daemon, SIGSTOP)
    try:
        second = connect(PYTHONPATH=str(bench.folder))
        new = second.text("a__pid")
        assert not alive(old)
    finally:
        if not IS_WINDOWS:  # where the daemon itself has been ended
            send(daemon, SIGCONT)
    wait_for(lambda: not alive(daemon))  # once it has thawed, and without starting a server
    assert {host.text("a__pid") for host in (first, second)} == {new}
    assert bench.events().count("start") == 2


def answers(host, *ids):
    found = {}
    while not found.keys() >= set(ids):
        if "id" in (message := host.next()):
            found[message["id"]] = message["result"]
    return [found[id] for id in ids]


def test_a_client_that_must_move_is_served_until_its_calls_have_ended(bench, connect):
    (bench.folder / "sitecustomize.py").write_text(
        "from mcpsup.supervision import health\n"
        "from mcpsup.config.model import HealthConfig\n"
        "import sys\n"
        "if 'connect' in sys.orig_argv:\n"
        "    init = health.HealthMonitor.__init__\n"
        "    quick = HealthConfig(interval=0.1, timeout=1)\n"
        "    health.HealthMonitor.__init__ = lambda self, _, *rest: init(self, quick, *rest)\n"
    )
    servers = {"a": bench.entry(), "b": bench.entry("b")}
    bench.write({"mcpServers": servers})
    _, host = (connect(SECRET=one, PYTHONPATH=str(bench.folder)) for one in ("one", "two"))
    slow = host.start("tools/call", name="b__block", arguments={"seconds": 4})
    wait_for(lambda: bench.calls("block", "b"))
    bench.write({"mcpServers": servers | {"a": bench.entry(env={"KEY": "${SECRET}"})}})
    assert bench.run("reload").returncode == 0
    later = host.start("tools/call", name="a__environment", arguments={})
    slow, later = (one["content"][0]["text"] for one in answers(host, slow, later))
    assert slow == "done" and json.loads(later)["KEY"] == "two"
    assert len(bench.calls("environment")) == 1


def test_a_daemon_that_is_told_to_end_costs_no_read_and_no_waiting_write(bench, connect):
    bench.write(bench.config(replayTools="block", maxConcurrency=1, stopTimeout=0.1))
    host = connect()
    read = host.start("tools/call", name="a__block", arguments={"seconds": 2})
    write = host.start("tools/call", name="a__write", arguments={"key": "k"})
    [handle] = trio.run(control_client.running)
    wait_for(lambda: trio.run(handle.ask, "status")["servers"]["a"]["waiting"])
    send(handle.pid, signal.SIGTERM)
    assert [one["content"][0]["text"] for one in answers(host, read, write)] == ["done", "k"]
    assert len(bench.calls("write")) == 1


@pytest.mark.parametrize("number", [signal.SIGTERM, SIGKILL], ids=["term", "kill"])
def test_the_next_daemon_starts_no_server_beside_the_last_ones(bench, connect, number):
    bench.write(bench.config({"spin": True, "cleanup": 1}, stopTimeout=1.5))
    connect().text("a__pid")
    [daemon] = daemons()
    send(daemon, number)
    newcomer = connect(greet=False)
    wait_for(lambda: bench.events().count("start") == 2)
    assert bench.events()[:5] == ["start", "end of input", "term", "cleaned up", "start"]
    assert newcomer.greet()


def test_a_daemon_that_only_lingers_makes_way_for_one_with_other_credentials(bench, connect):
    bench.write(bench.config(env={"KEY": "${SECRET}"}))
    first = connect(SECRET="old", linger="60")
    old = first.text("a__pid")
    first.process.stdin.close()
    first.process.wait(PATIENCE)
    connect(SECRET="new").text("a__pid")
    assert not alive(old)


def test_hosts_share_a_daemon_without_gaining_each_others_servers(bench, connect):
    bench.write({"mcpServers": {name: bench.entry(name) for name in "ab"}})
    both, one = connect("--only=a", "--only=b"), connect("--only=a")
    assert both.text("a__pid") == one.text("a__pid") and both.text("b__pid")
    assert {tool["name"][0] for tool in one.request("tools/list")["result"]["tools"]} == {"a"}
    refusal = one.request("tools/call", name="b__write")["error"]["message"]
    assert refusal.startswith('Unknown tool "b__write"') and "b__" not in refusal[25:]
    assert not bench.calls("write", "b")


def test_a_saved_hint_does_not_make_a_call_repeatable(bench, monkeypatch):
    async def is_marked(gateway):
        listed = await DaemonView(gateway).listing(TOOLS, "legacy", Client(), shows_apps=False)
        return listed["mcpsup/repeatable"]["a__echo"]

    async def before_and_after_a_start():
        async with open_gateway(load_config(path), None, Broadcast(), None) as gateway:
            before = await is_marked(gateway)
            await gateway.commands.start("a")
            return before, await is_marked(gateway)

    monkeypatch.chdir(bench.folder)
    path = bench.write(bench.config(start="lazy"))
    assert bench.run("tools", "-c", path).returncode == 0
    assert trio.run(before_and_after_a_start) == (False, True)


def test_a_host_is_listed_the_same_through_connect_as_through_serve(bench, connect):
    direct, shared = bench.serve(bench.config()), connect()
    listed = shared.request("tools/list")["result"]
    assert listed["tools"] and listed == direct.request("tools/list")["result"]


def test_hosts_in_other_folders_share_until_a_server_would_run_in_theirs(bench, connect):
    (other := bench.folder / "other").mkdir()
    path, own = bench.write(bench.config(cwd=str(bench.folder))), bench.folder
    first = connect()
    bench.folder = other
    second = connect("-c", str(path), PATH=f"{other}{os.pathsep}{bench.env['PATH']}")
    bench.folder = own
    assert first.text("a__pid") == second.text("a__pid")
    bench.write(bench.config())
    wait_for(lambda: second.text("a__folder") == str(other))
    assert first.text("a__folder") == str(own)


def test_a_daemon_whose_state_folder_was_deleted_is_found_again(bench, connect):
    bench.write(bench.config())
    pid = connect().text("a__pid")
    folder = sockets.make_folder()
    shutil.rmtree(folder)
    wait_for(lambda: daemons() and [*folder.glob("*.shared")])
    assert connect().text("a__pid") == pid


async def test_a_request_that_is_read_after_its_clients_dismissal_is_handed_back(autojump_clock):
    async with (
        trio.open_nursery() as nursery,
        open_memory_gateway({"a": Server()}, None, Broadcast()) as gateway,
    ):
        peer = Peer(LEGACY, {})
        peer.session = Session(DaemonView(gateway), Client(), peer.take, nursery)
        await peer.greet()
        peer.session.refuse_unsent()
        peer.session.close()
        id = await peer.start("tools/call", name="a__write")
        assert (await peer.expect(method=RETURNED))["params"] == {"id": id}
