"""The stop ladder, and leaving nothing behind."""

import os
import shlex
import signal
import subprocess
import sys
import time

import psutil
import pytest
import trio

from mcpsup import Warned, open_supervisor
from mcpsup.platform.posix import reaper
from tests.support.processes import alive, freeze, kill, send, until, wait_for

STUBBORN = {"spin": True, "ignore_term": True}


@pytest.mark.parametrize(
    ("script", "events"),
    [
        ({}, ["end of input"]),
        ({"spin": True}, ["end of input", "term", "cleaned up"]),
        (STUBBORN, ["end of input", "term"]),
    ],
)
async def test_a_stop_goes_only_as_far_up_the_ladder_as_it_must(bench, script, events):
    async with open_supervisor(bench.config(script, stopTimeout=1)) as sup:
        pid = sup.status()["a"].pid
        await sup.stop("a")
        assert not psutil.pid_exists(pid), "gone, and reaped"
    assert bench.events() == ["start", *events]


async def test_a_server_behind_a_wrapper_gets_its_time_to_clean_up(bench):
    command = shlex.join(bench.command(spin=True, cleanup=0.2))
    async with open_supervisor(bench.config(command="sh", args=["-c", f"{command}; true"])):
        pass
    assert bench.events()[-1] == "cleaned up"


async def test_a_frozen_server_is_woken_to_handle_its_term(bench):
    async with open_supervisor(bench.config(stopTimeout=1)) as sup:
        await freeze(sup.status()["a"].pid)
    assert "cleaned up" in bench.events()


async def test_a_cancelled_host_still_stops_its_servers_in_order(bench):
    with trio.CancelScope() as scope:
        async with open_supervisor(bench.config(beforeStop="write")):
            scope.cancel()
            await trio.sleep_forever()
    assert scope.cancelled_caught and bench.calls("write") and "end of input" in bench.events()


@pytest.mark.parametrize("ending", ["crash", "stop"])
async def test_tree_mode_also_ends_and_reports_detached_descendants(bench, ending):
    events = []
    async with open_supervisor(
        bench.config(killMode="tree", stopTimeout=0.3), on_event=events.append
    ) as sup:
        # One that has lost its marker can be found only while its parent lives.
        arguments = {"detached": True, "bare": ending == "stop"}
        child = (await sup.call_tool("a__spawn", arguments)).text
        await (kill(sup.status()["a"].pid) if ending == "crash" else sup.stop("a"))
        await until(lambda: not alive(child))
    assert any(
        f"process {child} (python" in one.message.lower()
        for one in events
        if isinstance(one, Warned)
    )


@pytest.mark.parametrize("with_pidfd", [True, False])
async def test_restarts_leak_no_process_and_no_descriptor(bench, monkeypatch, with_pidfd):
    if not with_pidfd:
        monkeypatch.delattr(os, "pidfd_open", raising=False)
    us = psutil.Process()
    before = us.num_fds(), us.children()
    async with open_supervisor(bench.config(restart={"maxRestarts": 99, "backoff": 0})) as sup:
        for _ in range(10):
            await kill((await sup.call_tool("a__pid")).text)
    assert (us.num_fds(), us.children()) == before


@pytest.mark.parametrize("ending", [None, signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_nothing_outlives_mcpsup(bench, ending):
    servers = {"a": bench.entry("a", STUBBORN), "b": bench.entry("b", killMode="tree")}
    host = bench.serve({"mcpServers": servers, "defaults": {"stopTimeout": 0.2}})
    host.text("a__spawn")
    host.text("b__spawn", detached=True)
    family = psutil.Process(host.process.pid).children(recursive=True)
    assert len(family) == 5, "a guardian, and two servers with a child each"
    if ending:
        host.process.send_signal(ending)
    else:
        host.process.stdin.close()
    assert host.process.wait(20) == (-ending if ending == signal.SIGKILL else 0)
    wait_for(lambda: not any(alive(process.pid) for process in family))
    assert "Traceback" not in bench.log.read_text()


def test_a_guardian_that_dies_is_replaced(bench):
    def guardians():
        children = psutil.Process(host.process.pid).children()
        return {child.pid for child in children if child.pid != server and alive(child.pid)}

    host = bench.serve(bench.config(STUBBORN))
    server = int(host.text("a__pid"))
    [first] = guardians()
    send(first, signal.SIGKILL)
    wait_for(lambda: guardians() - {first})
    host.process.kill()
    wait_for(lambda: not alive(server))


def test_a_hosts_forked_worker_does_not_keep_its_servers_alive(bench):
    program = """
import os, sys, time, trio, mcpsup
async def main():
    async with mcpsup.open_supervisor(sys.argv[1]) as sup:
        if not (worker := os.fork()):
            time.sleep(60)
            os._exit(0)
        print(sup.status()["a"].pid, worker, flush=True)
        await trio.sleep_forever()
trio.run(main)
"""
    command = [sys.executable, "-c", program, bench.write(bench.config(STUBBORN))]
    host = bench.spawn(command, stdout=subprocess.PIPE)
    server, worker = host.stdout.readline().split()
    bench.stack.callback(send, worker, signal.SIGKILL)
    host.kill()
    wait_for(lambda: not alive(server))


def test_a_group_whose_leader_is_younger_than_our_death_is_a_strangers(bench):
    process = bench.spawn(["sleep", "60"], start_new_session=True)
    assert reaper.is_still_ours(process.pid, since=time.time() + 5)
    assert not reaper.is_still_ours(process.pid, since=time.time() - 5)
    assert not any(reaper.is_still_ours(group, time.time()) for group in (-1, 0, 1, os.getpgrp()))


async def test_detached_descendants_that_outlive_their_server_are_reported(bench):
    events = []
    async with open_supervisor(bench.config(), on_event=events.append) as sup:
        await sup.call_tool("a__spawn")
        pid = int((await sup.call_tool("a__spawn", {"detached": True})).text)
        try:
            assert sup.status()["a"].detached_pids == ()
            await sup.stop("a")
            assert sup.status()["a"].detached_pids == (pid,)
        finally:
            await kill(pid)
        assert sup.status()["a"].detached_pids == ()
    [warning] = [str(one) for one in events if one.level == "warning"]
    assert f"{pid} (python" in warning.lower() and '"killMode": "tree"' in warning
