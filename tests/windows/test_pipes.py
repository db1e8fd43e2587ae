"""On Windows: proof of what a server has read, and mcpsup's own standard streams."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading

import pytest
import trio

from mcpsup import open_supervisor, sync
from mcpsup.platform import pipes, signals
from mcpsup.platform.windows import pipe_ends
from mcpsup.transports.tracked_pipe import TrackedPipe
from tests.support.memory import outcome, together
from tests.support.processes import MCPSUP, PATIENCE, freeze, kill, until, wait_for
from tests.support.wrappers import wrapped

CALL = {"jsonrpc": "2.0", "id": 1, "method": "ping"}


@pytest.fixture
def outgoing():
    with contextlib.closing(pipes.Pipe(outgoing=True)) as pipe:
        yield pipe


@pytest.mark.parametrize("shortfall", [1, 2])
async def test_a_message_is_read_once_its_closing_brace_is(outgoing, shortfall):
    tracked = TrackedPipe(outgoing)
    receipts = [tracked.send(CALL) for _ in range(3)]
    assert not any(map(tracked.was_read, receipts))
    os.read(outgoing.reading, receipts[1] + 1 - shortfall)
    assert tracked.was_read(receipts[0]) and not tracked.was_read(receipts[2])

    tracked.take_back()
    await tracked.settled()
    assert list(map(tracked.was_read, receipts)) == [True, shortfall == 1, False]
    assert os.read(outgoing.reading, 100) == b"", "nobody can read the rest later"


async def test_without_the_proof_a_message_counts_as_read(outgoing, monkeypatch):
    def never_returns(fd, size):
        return pipe_ends.Background(lambda: time_to_end.wait() and b"", b"")

    time_to_end = threading.Event()
    monkeypatch.setattr(pipe_ends, "read_in_thread", never_returns)
    tracked = TrackedPipe(outgoing)
    receipt = tracked.send(CALL)
    tracked.take_back()
    await tracked.settled()
    time_to_end.set()
    assert tracked.was_read(receipt)


async def test_what_was_written_before_a_close_can_still_be_read(outgoing):
    pipes.PipeWriter(outgoing.writing).write(b"last")
    outgoing.close(outgoing.writing)
    assert [os.read(outgoing.reading, 100) for _ in range(2)] == [b"last", b""]


@pytest.mark.parametrize("is_ours", [True, False])
async def test_a_cancelled_read_loses_nothing(is_ours):
    pipe = pipes.Pipe() if is_ours else None
    reading, writing = (pipe.reading, pipe.writing) if pipe else os.pipe()
    with trio.move_on_after(0.05):
        await pipes.read_chunk(reading)
    os.write(writing, b"a\r\n\x1ab")
    pipes.close_end(writing)
    assert [await pipes.read_chunk(reading, 4) for _ in range(3)] == [b"a\r\n\x1a", b"b", b""]
    pipes.close_end(reading)


def test_serve_reads_a_file_and_writes_one_as_bytes(bench):
    lines = [json.dumps(CALL | {"id": id}, ensure_ascii=False) for id in (1, "ü→")]
    (given := bench.folder / "in").write_bytes("\r\n".join(lines).encode())
    with given.open("rb") as stdin, (said := bench.folder / "out").open("wb") as stdout:
        process = bench.spawn([*MCPSUP, "wrap", "--", *bench.command()], stdin=stdin, stdout=stdout)
        assert process.wait(PATIENCE) == 0
    assert b"\r" not in said.read_bytes()
    assert [json.loads(line)["id"] for line in said.read_bytes().splitlines()] == [1, "ü→"]


def test_a_command_prints_utf_8_into_a_pipe(bench):
    done = bench.run("call", "-c", bench.write(bench.config()), "a__echo", '{"text": "ü→"}')
    assert (done.returncode, done.stdout) == (0, "ü→\n")


@pytest.mark.parametrize("name", ["SIGINT", "SIGBREAK"])
async def test_ctrl_c_and_ctrl_break_ask_for_a_stop(name):
    with trio.fail_after(5), signals.stop_requests() as stops:
        signal.raise_signal(number := getattr(signal, name))
        assert await anext(stops) == 128 + number


def test_closing_the_console_leaves_time_for_a_stop():
    """Windows calls the handler in a new thread, and ends the process when it returns."""
    program = """
import os, threading, trio
from mcpsup.platform.windows import signals
def close():
    signals._CLOSE_HANDLER(2)
    os._exit(1)
async def main():
    with signals.stop_requests() as stops:
        threading.Thread(target=close, daemon=True).start()
        await anext(stops)
        await trio.sleep(0.1)
trio.run(main)
"""
    assert subprocess.run([sys.executable, "-c", program], timeout=PATIENCE).returncode == 0


def test_ctrl_c_interrupts_a_blocking_call(bench):
    with sync.open_supervisor(bench.config(stopTimeout=0.1)) as sup:

        def interrupt():
            wait_for(lambda: bench.calls("block"))
            signal.raise_signal(signal.SIGINT)  # from another thread, as the console does

        threading.Thread(target=interrupt).start()
        with pytest.raises(KeyboardInterrupt):
            sup.call_tool("a__block", {"seconds": 60})
        assert sup.status()["a"].state == "ready"


@pytest.mark.parametrize("size", [1, 3_000_000])
async def test_a_write_that_a_busy_server_has_not_read_runs_once_on_the_successor(bench, size):
    entry = wrapped(bench.folder / "run", bench.command())
    async with open_supervisor(bench.config(**entry)) as sup:

        async def write():
            await until(lambda: bench.calls("block"))
            return await sup.call_tool("a__write", {"key": "k" * size})

        async def kill_wrapper():
            await until(lambda: sup.status()["a"].running == 2)
            await kill(sup.status()["a"].pid)

        block = outcome(sup.call_tool("a__block", {"seconds": 60}))
        blocked, written, _ = await together(block, write(), kill_wrapper())
    assert blocked.kind == "outcome_unknown" and len(bench.calls("block")) == 1
    assert written.restarted and len(bench.calls("write")) == 1


async def test_a_write_that_a_frozen_server_may_have_taken_is_never_sent_again(bench):
    async with open_supervisor(bench.config(health={"interval": 0.1, "timeout": 0.5})) as sup:
        pid = (await sup.call_tool("a__pid")).text
        await freeze(pid)
        result = await outcome(sup.call_tool("a__write", {"key": "k"}, timeout=3))
        assert (await sup.call_tool("a__pid")).text != pid
    assert len(bench.calls("write")) == (not isinstance(result, Exception))
