"""`mcpsup.aio` and `mcpsup.sync`, with real servers."""

import asyncio
import inspect
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import mcpsup
from mcpsup import aio, sync
from tests.support.processes import PATIENCE, SIGKILL, alive, send, wait_for


def was_cancelled(bench):
    return any(one.get("method") == "notifications/cancelled" for one in bench.journal())


@pytest.mark.parametrize("bridge", [aio, sync])
@pytest.mark.parametrize("name", ["NewProcess", "Supervisor", "Toolbox"])
def test_each_bridge_has_the_whole_api(bridge, name):
    def methods(cls):
        public = [(key, one) for key, one in inspect.getmembers(cls) if not key.startswith("_")]
        return {key: callable(one) and inspect.signature(one) for key, one in public}

    assert methods(getattr(bridge, name)) == methods(getattr(mcpsup, name))


def test_a_blocked_loop_does_not_stop_supervision(bench):
    async def main():
        async with aio.open_supervisor(bench.config()) as sup:
            send(sup.status()["a"].pid, SIGKILL)
            wait_for(lambda: bench.events().count("start") == 2)
            return await sup.call_tool("a__echo", {"text": "back"})

    assert asyncio.run(main()).text == "back"


def test_it_is_opened_used_and_closed_on_three_loops(bench):
    opening = aio.open_supervisor(bench.config())
    sup = asyncio.run(opening.__aenter__())
    pid = asyncio.run(sup.call_tool("a__pid")).text
    asyncio.run(opening.__aexit__(None, None, None))
    assert not alive(pid)
    with pytest.raises(mcpsup.Closed):
        asyncio.run(sup.list_tools())


def test_cancelling_a_task_cancels_its_call(bench):
    async def main():
        async with aio.open_supervisor(bench.config()) as sup:
            task = asyncio.create_task(sup.call_tool("a__block", {"seconds": 0.5}))
            await asyncio.to_thread(wait_for, lambda: bench.calls("block"))
            task.cancel()
            await asyncio.to_thread(wait_for, lambda: was_cancelled(bench))
        return task

    assert asyncio.run(main()).cancelled()


def test_callbacks_run_on_the_hosts_loop(bench):
    loops = set()

    async def note(*_):
        loops.add(asyncio.get_running_loop())
        return True

    async def main():
        async with aio.open_supervisor(bench.config(), on_event=note) as sup:
            assert (await sup.toolbox(approve=note).run("a__echo", '{"text": "x"}')).output == "x"
        return asyncio.get_running_loop()

    assert loops == {asyncio.run(main())}


def test_threads_share_one_supervisor_and_approve_their_own_calls(bench):
    def work(number):
        asked = []
        box = sup.toolbox(approve=lambda *_: not asked.append(threading.current_thread()))
        output = box.run("a__echo", {"text": str(number)}).output
        return int(output), asked == [threading.current_thread()]

    with sync.open_supervisor(bench.config()) as sup, ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(40))) == [(number, True) for number in range(40)]


def test_a_stuck_or_failing_callback_harms_nothing(bench):
    release = threading.Event()
    for on_event in (lambda event: release.wait(PATIENCE), lambda event: sys.exit()):
        with sync.open_supervisor(bench.config(), on_event=on_event) as sup:
            sup.restart("a")
            assert sup.call_tool("a__echo", {"text": "x"}).text == "x"
    release.set()


def test_an_async_approve_is_no_yes_for_threads(bench):
    async def approve(tool, arguments):
        return False

    with sync.open_supervisor(bench.config()) as sup:
        assert not sup.toolbox(approve=approve).run("a__write").ok
    assert bench.calls("write") == []


def test_a_stream_of_events_ends_with_its_supervisor(bench):
    with sync.open_supervisor(bench.config()) as sup:
        events = sup.events()
    states = [event.state for event in events if isinstance(event, mcpsup.StateChanged)]
    assert states[-2:] == ["stopping", "stopped"]


def test_errors_cross_as_themselves(bench):
    with pytest.raises(mcpsup.ConfigError), sync.open_supervisor(bench.folder / "missing.json"):
        pass
    with sync.open_supervisor(bench.config()) as sup, pytest.raises(mcpsup.NotFound):
        sup.call_tool("a__nothing")


def host(bench, code):
    opening = f"mcpsup.sync.open_supervisor({bench.write(bench.config())!r})"
    program = f"import mcpsup.sync\nsup = {opening}.__enter__()\n{code}"
    return bench.spawn([sys.executable, "-c", program], stdout=subprocess.PIPE)


def test_a_host_that_forgets_to_close_exits_and_leaves_nothing(bench):
    process = host(bench, "print(sup.status()['a'].pid)")
    assert process.wait(PATIENCE) == 0
    assert not alive(process.stdout.read()) and bench.log.read_text() == ""


def test_ctrl_c_cancels_the_call_and_spares_the_server(bench):
    code = """
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
try:
    sup.call_tool("a__block", {"seconds": 1})
except KeyboardInterrupt:
    print(sup.call_tool("a__echo", {"text": "on"}).text)
"""
    process = host(bench, code)
    wait_for(lambda: bench.calls("block"))
    process.send_signal(signal.SIGINT)
    assert process.stdout.read() == b"on\n"
    assert was_cancelled(bench) and bench.events().count("start") == 1


def test_a_connection_is_tested_from_either_side(bench):
    good = sync.check_server(bench.entry(), name="a")
    assert good.ok and "a__echo" in [tool.name for tool in good.tools]
    bad = asyncio.run(aio.check_server(bench.entry(script={"fail": "no key"})))
    assert not bad.ok and bad.status.last_failure.stderr == ("no key",)
    assert "command" in sync.check_server({"args": []}).status.last_failure.cause
