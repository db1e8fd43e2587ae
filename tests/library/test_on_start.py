"""The `on_start` callback."""

import asyncio
import queue

import pytest
import trio

import mcpsup
from mcpsup import CallFailed, aio, sync, testing
from tests.support.logins import Accounts
from tests.support.memory import outcome


def opened(server, on_start, module=mcpsup):
    return module.open_supervisor(testing.config({"a": server}), on_start=on_start, strict=True)


async def log_in(process):
    assert (await process.call_tool("login", {"to": process.server})).text.endswith("login=a")


async def test_it_runs_between_after_start_and_the_remembered_calls(autojump_clock):
    server = Accounts(afterStart="work", restoreTools="cd", stateful=True)
    async with opened(server, log_in) as sup:
        await sup.call_tool("a__cd", {"to": "here"})
        server.kill()
        assert (await sup.call_tool("a__work")).restored == ("work", "login", "cd")
        assert server.ran(2) == ["work", "login a", "cd here", "work"]


async def test_one_that_calls_nothing_has_restored_nothing(autojump_clock):
    async with opened(server := Accounts(stateful=True), (seen := []).append) as sup:
        await sup.call_tool("a__work")
        server.kill()
        assert (await outcome(sup.call_tool("a__work"))).kind == "state_lost"
        assert "has returned" in str(await outcome(seen[-1].call_tool("login")))
        assert len(seen) == 2 and not server.calls("login")


async def fail(process):
    result = await process.call_tool("login", {"to": "hunter2"}, check=False)
    raise RuntimeError(result.text)


@pytest.mark.parametrize(
    ("on_start", "cause"),
    [
        (fail, "callback failed: RuntimeError('[redacted] is not accepted')"),
        (lambda process: process.call_tool("login", {"to": "hunter2"}), '"login" reported an'),
        (lambda process: process.call_tool("login", {"to": object()}), "TypeError"),
        (lambda process: trio.Event().wait(), "was not done within 60 s"),
    ],
)
async def test_an_exception_is_a_failed_start(on_start, cause, autojump_clock):
    (server := Accounts()).refused.add("hunter2")
    with pytest.raises(CallFailed) as caught:
        async with opened(server, on_start):
            pass
    assert cause in str(caught.value) and "hunter2" not in str(caught.value)


def test_it_can_call_the_process_from_asyncio():
    async def main():
        async with opened(server := Accounts(), log_in, aio) as sup:
            server.kill()
            await sup.call_tool("a__work")
        return server.ran(1), server.ran(2)

    assert asyncio.run(main()) == (["login a"], ["login a", "work"])


def test_it_can_call_the_process_from_a_thread():
    def on_start(process):
        process.call_tool("login", {"to": "ada"})

    with opened(server := Accounts(), on_start, sync) as sup:
        server.kill()
        sup.call_tool("a__work")
    assert (server.ran(1), server.ran(2)) == (["login ada"], ["login ada", "work"])


def test_a_thread_is_not_left_waiting_for_a_process_that_died():
    errors = queue.SimpleQueue()

    def on_start(process):
        try:
            process.call_tool("login", {"crash": 1})
        except mcpsup.Error as error:
            errors.put(error)

    with pytest.raises(CallFailed), opened(Accounts(), on_start, sync):
        pass
    assert "has ended" in str(errors.get(timeout=20))
