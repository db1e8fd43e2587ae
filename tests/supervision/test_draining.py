"""Work in progress: commands let it finish, and a queue that moves is no hang."""

import pickle

import pytest
import trio

from mcpsup import Draining
from mcpsup.supervision.backlog_timestamps import BacklogTimestamps
from tests.support.memory import Server, names, outcome, supervise, together

COMMANDS = ["stop", "restart", "remove_server"]


@pytest.mark.parametrize("command", COMMANDS)
async def test_a_command_lets_running_calls_finish_and_names_them(command, autojump_clock):
    async with supervise(server := Server(maxConcurrency=1)) as sup:
        calls = [sup.call_tool("a__write", {"sleep": 50}), sup.call_tool("a__put")]
        running, waiting, done = await together(*calls, getattr(sup, command)("a"), apart=1)
        assert (running.text, done, trio.current_time()) == ("write", None, pytest.approx(50, 0.1))
        assert waiting.text == "put" if command == "restart" else not waiting.may_have_run
        assert [call["pid"] for call in server.calls("put")] == [2] * (command == "restart")
        assert [str(one) for one in sup.seen(Draining)] == [
            "a: waiting for 1 running call: a__write"
        ]
        assert server.alive == [2] * (command == "restart")


@pytest.mark.parametrize("command", COMMANDS)
async def test_now_does_not_wait(command, autojump_clock):
    async with supervise(Server()) as sup:
        call = sup.call_tool("a__write", {"sleep": 50})
        failure, _ = await together(call, getattr(sup, command)("a", now=True), apart=1)
        assert failure.kind == "outcome_unknown" and trio.current_time() < 5


@pytest.mark.parametrize("first", ["stop", "restart"])
@pytest.mark.parametrize("second", ["stop", "restart"])
async def test_now_cuts_an_earlier_commands_wait_short(first, second, autojump_clock):
    async with supervise(server := Server()) as sup:
        commands = getattr(sup, first)("a"), getattr(sup, second)("a", now=True)
        failure, *_ = await together(sup.call_tool("a__write", {"sleep": 50}), *commands, apart=1)
        assert failure.kind == "outcome_unknown" and trio.current_time() < 5
        assert server.alive == [2] * (second == "restart")


async def test_a_stop_waits_no_longer_than_the_calls_deadline(autojump_clock):
    async with supervise(Server(timeout=10)) as sup:
        failure, _ = await together(
            sup.call_tool("a__write", {"sleep": 99}), sup.stop("a"), apart=1
        )
        assert failure.kind == "timeout" and trio.current_time() < 12


async def test_a_reload_does_not_call_off_a_stop_that_is_waiting(autojump_clock):
    async with supervise(server := Server()) as sup:
        call, edit = sup.call_tool("a__write", {"sleep": 50}), sup.rewrite({"a": {"timeout": 99}})
        result, *_ = await together(call, sup.stop("a"), edit, apart=1)
        assert result.text == "write" and not server.alive and await names(sup) == []


@pytest.mark.parametrize("settings", [{}, {"maxConcurrency": 1}], ids=["pipe", "mcpsup"])
async def test_a_queue_that_moves_neither_times_out_nor_is_a_hang(settings, modern, autojump_clock):
    async with supervise(server := Server(modern=modern, **settings)) as sup:
        results = await together(*(sup.call_tool("a__write", {"block": 100}) for _ in range(6)))
    assert [result.text for result in results] == ["write"] * 6 and len(server.processes) == 1


async def test_a_queue_is_cut_off_at_max_timeout(autojump_clock):
    async with supervise(Server(maxConcurrency=1, maxTimeout=250)) as sup:
        results = await together(*(sup.call_tool("a__write", {"sleep": 100}) for _ in range(4)))
        assert trio.current_time() == pytest.approx(250)
    assert [getattr(one, "kind", "ok") for one in results][:3] == ["ok", "ok", "timeout"]


async def test_progress_of_the_call_ahead_keeps_those_behind_it_waiting(autojump_clock):
    async with supervise(Server(maxConcurrency=1, timeout=10)) as sup:
        results = await together(sup.call_tool("a__write", {"ticks": 30}), sup.call_tool("a__read"))
    assert [result.text for result in results] == ["write", "read"]


async def test_answers_to_later_calls_do_not_keep_a_stuck_one_alive(autojump_clock):
    async def chatter():
        for _ in range(30):
            await sup.call_tool("a__read", {"sleep": 1})

    async def stuck():
        return (await outcome(sup.call_tool("a__write", {"sleep": 99}))).kind, trio.current_time()

    async with supervise(Server(timeout=10)) as sup:
        assert (await together(stuck(), chatter()))[0] == ("timeout", pytest.approx(10))


def test_the_record_of_answers_stays_small_and_true():
    progress = BacklogTimestamps()
    for id in [*range(1, 501), *range(502, 5000)]:
        progress.note_answer(id, id, open_places=lambda: [501])
    assert [progress.ahead_of(id, is_read=True) for id in (501, 9999)] == [500, 4999]
    assert len(pickle.dumps(progress)) < 3000


@pytest.mark.parametrize("pause", [9.9, 10, 500])
async def test_an_answer_that_came_while_mcpsup_stood_still_is_delivered(pause, autojump_clock):
    async def answer_unnoticed(process, request):
        autojump_clock.jump(pause)
        await trio.sleep(0.5)  # in which a large answer would be read
        return {"content": []}

    async with supervise(Server(timeout=10, on={"tools/call": answer_unnoticed})) as sup:
        assert (await sup.call_tool("a__write")).content == []


async def test_a_late_answer_from_an_ended_process_renews_no_call(autojump_clock):
    async def answer_from_the_old_one():
        given_up = server.calls("put")[0]["id"]
        server.processes[0]._deliver({"id": given_up, "result": {"content": []}})

    async with supervise(server := Server(timeout=10)) as sup:
        await sup.restart("a")
        await outcome(sup.call_tool("a__put", {"sleep": 99}, timeout=1))
        began = trio.current_time()
        await together(sup.call_tool("a__write", {"sleep": 99}), answer_from_the_old_one(), apart=5)
        assert trio.current_time() - began == pytest.approx(10)
