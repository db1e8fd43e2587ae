"""The guardian's list, shared scans, and starting a detached process, with real processes."""

import os
import subprocess
import sys

import psutil
import pytest
import trio

from mcpsup.platform.guardian import open_guardian
from mcpsup.platform.posix import process, reaper
from mcpsup.platform.posix.process_tree import ProcessScanner
from tests.support.memory import together
from tests.support.processes import until


def sleeper(bench):
    """Not `sleep`, whose environment macOS hides."""
    command = [sys.executable, "-S", "-c", "import time; print(flush=True); time.sleep(60)"]
    child = bench.spawn(command, stdout=subprocess.PIPE, start_new_session=True)
    child.stdout.readline()  # a launcher may have had to exec once more
    return child


def counted(monkeypatch, module, name):
    calls, real = [], getattr(module, name)
    monkeypatch.setattr(
        module, name, lambda *given, **named: calls.append(1) or real(*given, **named)
    )
    return calls


async def test_the_guardian_ends_only_what_is_still_on_its_own_list(bench, monkeypatch):
    early, late, forgotten, inherited = (sleeper(bench) for _ in range(4))
    monkeypatch.setenv(f"MCPSUP_GUARDED_{inherited.pid}", "1")
    async with open_guardian() as guardian:
        guardian.watch(early.pid)
        guardian.watch(forgotten.pid)
        await guardian.ensure_started()
        guardian.watch(late.pid)
        guardian.forget(forgotten.pid)
    await until(lambda: None not in (early.poll(), late.poll()))
    assert (forgotten.poll(), inherited.poll()) == (None, None)


async def test_servers_that_stop_together_share_their_searches(bench, monkeypatch):
    bench.env["MARKER_7"] = "1"
    detached, scans = sleeper(bench), counted(monkeypatch, reaper, "find_detached")
    scanner = ProcessScanner()
    leader = bench.spawn(["env", "-i", "sleep", "60"], start_new_session=True).pid
    found = await together(*(scanner.find_detached(f"MARKER_{n}", leader) for n in range(20)))
    pids = [[one.pid for one in processes] for processes in found]
    assert pids == [[detached.pid] * (number == 7) for number in range(20)]
    assert len(scans) < 10


async def test_servers_share_a_scan_for_memory_until_it_is_old(bench, monkeypatch, mock_clock):
    children, scans = [sleeper(bench) for _ in range(3)], counted(monkeypatch, psutil, "pids")
    memory = ProcessScanner().memory
    for child in children:
        memory.add(child.pid, f"MARKER_{child.pid}", is_tree=False)
    assert all([await memory.measure(child.pid) for child in children]) and len(scans) == 1
    memory.add(late := sleeper(bench).pid, "MARKER_LATE", is_tree=False)
    assert await memory.measure(late) and len(scans) == 2
    mock_clock.jump(1)
    assert await memory.measure(children[0].pid) and len(scans) == 3


@pytest.mark.usefixtures("bench")
async def test_a_detached_process_keeps_the_passed_descriptor(tmp_path):
    reading, writing = os.pipe()
    script = (
        "import os; from mcpsup.platform.own_process import detach; "
        f"detach(); os.write(2, b'said'); os.write({writing}, b'detached')"
    )
    errors = tmp_path / "errors"
    async with trio.lowlevel.FdStream(reading) as stream:
        await process.run_detaching(
            [sys.executable, "-c", script], env=os.environ, stderr=errors, passed=writing
        )
        os.close(writing)
        assert await stream.receive_some() == b"detached"
    assert errors.read_text() == "said"
