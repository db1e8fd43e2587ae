"""What crosses the pipes of a real process, and what is known of it after a crash."""

import json

import pytest

from mcpsup import ServerOutput, open_supervisor
from tests.support.memory import outcome, together
from tests.support.processes import IS_WINDOWS, SIGKILL, alive, freeze, kill, send, until
from tests.support.wrappers import wrapped

QUICK = {"interval": 0.1, "timeout": 0.3}


async def pid_of(sup):
    return int((await sup.call_tool("a__pid")).text)


@pytest.mark.parametrize("size", [1, 3_000_000])
async def test_a_write_left_in_the_pipe_runs_once_on_the_successor(bench, modern, size):
    async with open_supervisor(bench.config({"modern": modern})) as sup:
        pid = await pid_of(sup)
        await freeze(pid)

        async def kill_when_sent():
            await until(lambda: sup.status()["a"].running)
            send(pid, SIGKILL)

        result, _ = await together(sup.call_tool("a__write", {"key": "k" * size}), kill_when_sent())
    assert result.restarted and len(bench.calls("write")) == 1


async def test_a_wrappers_child_cannot_read_a_call_after_the_wrapper_has_died(bench):
    config = bench.config(**wrapped(bench.folder / "run", bench.command()))
    async with open_supervisor(config) as sup:
        child = await pid_of(sup)
        await freeze(child)

        async def kill_wrapper():
            await until(lambda: sup.status()["a"].running)
            await kill(sup.status()["a"].pid)

        result, _ = await together(sup.call_tool("a__write", {"key": "k"}), kill_wrapper())
        assert result.text == "k" and len(bench.calls("write")) == 1
        await until(lambda: not alive(child))


@pytest.mark.parametrize("detached", [False, True])
async def test_a_call_is_settled_although_a_grandchild_holds_stdout_open(bench, detached):
    async with open_supervisor(bench.config(timeout=15)) as sup:
        child = int((await sup.call_tool("a__spawn", {"detached": detached})).text)
        failure = await outcome(sup.call_tool("a__exit", {"status": 7}))
        assert failure.kind == "outcome_unknown" and "status 7" in str(failure)
        assert sup.status()["a"].last_failure.exit_status == 7
    if detached and not IS_WINDOWS:
        assert alive(child), "it may be the user's browser"
        send(child, SIGKILL)
    await until(lambda: not alive(child))
    assert len(bench.calls("exit")) == 1


async def test_a_server_that_closes_its_stdout_and_stays_is_replaced(bench):
    async with open_supervisor(bench.config()) as sup:
        pid = await pid_of(sup)
        assert "closed its stdout" in str(await outcome(sup.call_tool("a__close_stdout")))
        assert await pid_of(sup) != pid and not alive(pid)


async def test_an_answer_written_just_before_the_exit_counts(bench):
    async with open_supervisor(bench.config()) as sup:
        assert (await sup.call_tool("a__last_words")).text == "goodbye"


async def test_a_frozen_process_is_replaced_and_a_blocked_one_is_not(bench):
    async with open_supervisor(bench.config(health=QUICK)) as sup:
        assert (await sup.call_tool("a__block", {"seconds": 2})).text == "done"
        pid = await pid_of(sup)
        await freeze(pid)
        assert (await sup.call_tool("a__write", {"key": "k"})).text == "k"
        assert not alive(pid) and len(bench.calls("write")) == 1


@pytest.mark.parametrize("forward", [True, False])
async def test_a_server_that_exits_on_a_cancellation(bench, forward):
    async with open_supervisor(
        bench.config({"exit_on_cancel": True}, forwardCancel=forward)
    ) as sup:
        assert (
            await outcome(sup.call_tool("a__block", {"seconds": 1}, timeout=0.1))
        ).kind == "timeout"
        assert (await sup.call_tool("a__echo", {"text": "read"})).text == "read"
        assert sup.status()["a"].restarts == forward


async def test_a_server_that_exits_on_the_probe_connects_as_legacy(bench):
    async with open_supervisor(bench.config({"exit_on_probe": True}), strict=True) as sup:
        assert (sup.status()["a"].revision, sup.status()["a"].restarts) == ("2025-11-25", 0)


async def test_large_answers_pass_up_to_the_limit_exactly(bench):
    limit = 10 * 2**20
    async with open_supervisor(bench.config(maxMessageSize="10MiB")) as sup:
        for size, pieces in ((65 * 1024, 7), (limit, 4099)):
            result = await sup.call_tool("a__sized", {"size": size, "pieces": pieces})
            assert size - 100 < len(result.text) < size
        failure = await outcome(sup.call_tool("a__sized", {"size": limit + 1, "pieces": 4099}))
        assert failure.kind == "bad_reply" and f"{limit:,} bytes" in str(failure)
        assert not (await sup.call_tool("a__echo")).restarted


async def test_noise_is_skipped_and_a_flood_of_it_is_bounded(bench):
    script = {"banner": 'Starting…\r\n\n{"level": 30}\n[1]\nno line break ', "line_end": "\r\n"}
    async with open_supervisor(bench.config({**script, "modern": True}), strict=True) as sup:
        stray = sup.status()["a"].stray_stdout
        assert stray == ("Starting…", '{"level": 30}', "[1]", "no line break")
        with sup.events() as events:
            flood = {"stderr": "x" * 99 + "\n", "stdout": "noise\n", "times": 50_000}
            assert (await sup.call_tool("a__say", flood)).text == "said"
        assert 0 < len([one async for one in events if isinstance(one, ServerOutput)]) < 500


async def test_a_server_gets_only_the_environment_that_it_was_given(bench, monkeypatch):
    for name in ("CLOUD_SECRET", "WANTED", "https_proxy", "LC_ALL"):
        monkeypatch.setenv(name, "C")
    settings = {
        "a": {"env": {"OWN": 1}},
        "b": {"inheritEnv": ["WANTED"]},
        "c": {"inheritEnv": True},
    }
    servers = {name: bench.entry(name, **own) for name, own in settings.items()}
    async with open_supervisor({"mcpServers": servers}) as sup:
        seen = [json.loads((await sup.call_tool(f"{name}__environment")).text) for name in "abc"]
    asked = {"CLOUD_SECRET", "WANTED", "OWN"}
    assert [asked & set(env) for env in seen] == [{"OWN"}, {"WANTED"}, {"CLOUD_SECRET", "WANTED"}]
    assert {"PATH", "HTTPS_PROXY" if IS_WINDOWS else "https_proxy", "LC_ALL"} <= set(seen[0])


async def test_servers_run_in_the_project_folder_where_relative_paths_start(bench):
    (bench.folder / "sub").mkdir()
    script = wrapped(bench.folder / "sub" / "run", bench.command("b"))
    servers = {"a": bench.entry(), "b": script | {"command": "./run", "cwd": "sub"}}
    async with open_supervisor({"mcpServers": servers}, project_dir=bench.folder) as sup:
        folders = [(await sup.call_tool(f"{name}__folder")).text for name in "ab"]
    assert folders == [str(bench.folder), str(bench.folder / "sub")]


async def test_an_answer_torn_by_a_crash_follows_the_replay_rule(bench):
    async with open_supervisor(bench.config()) as sup:
        result = await sup.call_tool("a__tear", {"marker": str(bench.folder / "torn")})
    assert result.text == "whole" and len(bench.calls("tear")) == 2


async def test_a_server_that_prints_its_input_is_understood(bench):
    async with open_supervisor(bench.config({"debug_echo": True}), strict=True) as sup:
        assert (await sup.call_tool("a__write", {"key": "k"})).text == "k"
