import json
import math
from pathlib import Path

import psutil
import pytest
import trio

from mcpsup import (
    CatalogChanged,
    ConfigError,
    ConfigReloaded,
    Warned,
    discover_config,
    open_supervisor,
    trust,
)
from mcpsup.config import file_watcher, folder_events
from tests.support.memory import Server, names, outcome, supervise, together
from tests.support.processes import until

EDITED = {"args": ["new"]}


async def test_only_what_changed_is_touched(autojump_clock):
    servers = {name: Server() for name in ("same", "policy", "launch", "gone")}
    async with supervise(servers) as sup:
        servers["new"] = Server()
        report = await sup.rewrite(
            {"new": {}, "same": {}, "policy": {"denyTools": "write"}, "launch": EDITED}
        )
        alive = {name: server.alive for name, server in servers.items()}
        assert list(sup.status()) == ["new", "same", "policy", "launch"]
        assert "policy__write" not in (listed := await names(sup)) and listed[0] == "new__read"
        await sup.rewrite({"policy": {}})
        assert "policy__write" in await names(sup)
    assert alive == {"same": [1], "policy": [1], "launch": [2], "gone": [], "new": [1]}
    assert str(report) == "reloaded: added new; removed gone; relaunched launch; updated policy"


async def test_a_server_enabled_again_just_as_its_last_call_ends_stays_up(autojump_clock):
    async def enable():
        await trio.sleep_until(began + 3)
        await sup.rewrite({"a": {}})

    async with supervise(Server()) as sup:
        for _ in range(50):  # trio varies the order of the two
            began = trio.current_time()
            call = sup.call_tool("a__write", {"sleep": 3})
            await together(call, sup.rewrite({"a": {"disabled": True}}), enable())
            await trio.sleep(1)
            assert sup.status()["a"].state == "ready"


async def test_a_relaunch_lets_running_calls_finish_while_new_ones_wait(autojump_clock):
    async with supervise(server := Server()) as sup:
        slow, _, later = await together(
            sup.call_tool("a__write", {"sleep": 60}),
            sup.rewrite({"a": EDITED}),
            sup.call_tool("a__write"),
            apart=1,
        )
    assert (slow.restarted, later.restarted) == (False, True)
    assert [call["pid"] for call in server.calls("write")] == [1, 2]
    assert server.start_times[1] >= 60


@pytest.mark.parametrize("entries", [{}, {"a": {"disabled": True}}], ids=["removed", "disabled"])
async def test_a_server_that_leaves_finishes_its_calls(entries, autojump_clock):
    async with supervise(server := Server(maxConcurrency=1)) as sup:
        calls = [sup.call_tool("a__write", {"sleep": 20}) for _ in range(2)]
        *results, _, late = await together(
            *calls, sup.rewrite(entries), sup.call_tool("a__write"), apart=1
        )
        assert results[0].text == "write"
        # To disable a server is a rule, which binds the calls that have yet to be sent.
        assert results[1].kind == "unavailable" if entries else results[1].text == "write"
        assert isinstance(late, Exception) and not server.alive and await names(sup) == []
        await sup.rewrite({"a": {}})
        assert (await sup.call_tool("a__write")).text == "write" and "a__read" in await names(sup)


@pytest.mark.parametrize("entries", [{}, {"a": {"disabled": True}}, {"a": EDITED}], ids=range(3))
@pytest.mark.parametrize("fault", ["exit", "freeze"])
async def test_a_fault_during_the_drain_ends_it(entries, fault, autojump_clock):
    async def strike():
        server.process.exit() if fault == "exit" else setattr(server.process, "frozen", True)

    async with supervise(server := Server()) as sup:
        call = sup.call_tool("a__write", {"sleep": 60})
        failure, report, _ = await together(call, sup.rewrite(entries), strike(), apart=1)
        assert failure.may_have_run and isinstance(report, ConfigReloaded)
        assert server.alive == ([2] if entries.get("a") == EDITED else [])


async def test_a_change_of_mind_during_the_drain_costs_no_call(autojump_clock):
    async with supervise(server := Server()) as sup:
        results = await together(
            sup.call_tool("a__write", {"sleep": 60}),
            sup.rewrite({"a": {"disabled": True}}),
            sup.rewrite({"a": {}}),
            sup.call_tool("a__write"),
            apart=1,
        )
        assert [results[0].text, results[3].text] == ["write"] * 2 and len(server.alive) == 1


async def test_policy_applies_to_the_running_process(autojump_clock):
    async with supervise(server := Server()) as sup:
        await sup.rewrite({"a": {"timeout": 1, "health": {"interval": 1, "timeout": 1}}})
        assert (await outcome(sup.call_tool("a__write", {"sleep": 2}))).kind == "timeout"
        server.process.frozen = True
        await trio.sleep(5)
        assert server.alive == [2]


async def test_new_names_are_announced_and_restart_nothing(autojump_clock):
    async with supervise(server := Server()) as sup:
        for entry, top, name in [
            ({"prefix": "b"}, {}, "b__read"),
            ({}, {"nameTemplate": "x_{name}"}, "x_read"),
        ]:
            heard = len(sup.seen(CatalogChanged))
            await sup.rewrite({"a": entry}, **top)
            assert (await names(sup))[0] == name and (await sup.call_tool(name)).text == "read"
            assert len(sup.seen(CatalogChanged)) > heard
        assert server.alive == [1]


async def test_a_broken_edit_leaves_what_runs_alone_and_a_mended_one_starts(autojump_clock):
    servers = {"a": Server(), "b": Server(timeout="soon")}
    async with supervise(servers) as sup:
        report = await sup.rewrite({"a": {"timeout": "soon"}, "b": {}})
        with pytest.raises(ConfigError):
            await sup.reload({"mcpServers": 5})
        assert [servers["a"].alive, servers["b"].alive] == [[1], [1]]
    assert "a.timeout" in report.problems[0] and report.level == "warning"


@pytest.mark.parametrize("typo", [{"command": "no-such-program"}, {"cwd": "no-such-folder"}])
async def test_an_edit_that_cannot_start_leaves_what_runs_alone(bench, typo):
    async with open_supervisor(bench.config()) as sup:
        pid = sup.status()["a"].pid
        report = await sup.reload(bench.config(**typo))
        assert (await sup.call_tool("a__echo", {"text": "x"})).text == "x"
        assert sup.status()["a"].pid == pid
    assert not report.relaunched and "no-such-" in report.problems[0]


@pytest.mark.parametrize("fault", [{"command": "no-such-program"}, {"timeout": "soon"}])
async def test_no_server_stays_behind_in_a_project_that_was_left(bench, fault):
    (other := bench.folder / "other").mkdir()
    async with open_supervisor(bench.config(restart={"policy": "never"})) as sup:
        config = bench.config(restart={"policy": "never"}, **fault)
        await sup.reload(config, project_dir=other)
        assert (sup.status()["a"].state, sup.status()["a"].pid) == ("failed", None)


async def test_a_project_behind_a_link_has_not_moved(bench):
    (link := bench.folder / "link").symlink_to(bench.folder)
    (bench.folder / "home").mkdir(exist_ok=True)
    bench.write(bench.config(), "home/mcp.json")
    async with open_supervisor(project_dir=link) as sup:
        assert list(sup.status()) == ["a"] and not (await sup.reload()).relaunched


async def test_a_server_that_was_added_moves_with_the_project(bench):
    (other := bench.folder / "other").mkdir()
    async with open_supervisor({"mcpServers": {}}) as sup:
        await sup.add_server("a", bench.entry())
        assert (await sup.reload(project_dir=other)).relaunched == ("a",)
        assert psutil.Process(sup.status()["a"].pid).cwd() == str(other)


async def test_another_hosts_workspace_is_the_project(tmp_path):
    entry = {"command": "${workspaceFolder}/server", "restart": "never"}
    (path := tmp_path / "cline_mcp_settings.json").write_text(
        json.dumps({"mcpServers": {"a": entry}})
    )
    for name in ("one", "two"):
        (tmp_path / name).mkdir()
    async with open_supervisor(path, project_dir=tmp_path / "one") as sup:
        assert str(Path("one/server")) in sup.status()["a"].last_failure.cause
        await sup.reload(project_dir=tmp_path / "two")
        assert str(Path("two/server")) in sup.status()["a"].last_failure.cause
        assert not (await sup.reload()).relaunched


async def test_filters_follow_a_new_name_template(autojump_clock):
    async with supervise(Server(denyTools="a-write")) as sup:
        await sup.rewrite({"a": {"denyTools": "a-write"}}, nameTemplate="{server}-{name}")
        assert "a-read" in (listed := await names(sup)) and "a-write" not in listed


async def test_mending_a_manual_servers_entry_does_not_start_it(autojump_clock):
    async with supervise(server := Server(start="manual", args=["${UNSET_VARIABLE}"])) as sup:
        await trio.sleep(1)
        status = sup.status()["a"]
        assert status.state == "failed" and "UNSET_VARIABLE" in status.last_failure.cause
        await sup.rewrite({"a": {"start": "manual"}})
        assert sup.status()["a"].state == "stopped" and not server.processes


async def test_disabling_is_reported_as_removing(autojump_clock):
    async with supervise(Server()) as sup:
        assert (await sup.rewrite({"a": {"disabled": True}})).removed == ("a",)
        assert (await sup.rewrite({"a": {}})).added == ("a",)


@pytest.mark.parametrize("mine", ['{"mcpServers": {"a": {"command": "${UNSET_ONE}"}}}', "{ broken"])
async def test_a_revocation_counts_even_if_the_users_own_config_is_broken(bench, mine):
    bench.write(bench.config(), ".mcp.json")
    trust(bench.folder)
    async with open_supervisor(project_dir=bench.folder) as sup:
        assert sup.status()["a"].pid
        (bench.folder / "home/mcp.json").write_text(mine)
        trust(bench.folder, revoke=True)
        await sup.reload()
        assert not sup.status()["a"].pid


@pytest.mark.parametrize("stateful", [False, True])
async def test_a_server_that_is_removed_and_added_again_has_restarted(stateful, autojump_clock):
    async with supervise(Server(stateful=stateful)) as sup:
        await sup.call_tool("a__write")
        await sup.rewrite({})
        await sup.rewrite({"a": {"stateful": stateful}})
        first = await outcome(sup.call_tool("a__write"))
        assert first.kind == "state_lost" if stateful else first.restarted
        assert not (await sup.call_tool("a__write")).restarted


async def test_a_file_that_is_away_for_a_moment_is_not_taken_for_deleted(
    tmp_path, autojump_clock, monkeypatch
):
    monkeypatch.setattr(folder_events, "_MAX_WATCHES", 0)  # events would come in real time

    async def on_change():
        seen.append(path.exists())

    (path := tmp_path / "mcp.json").write_text("{}")
    seen = []
    async with trio.open_nursery() as nursery:
        nursery.start_soon(file_watcher.follow, [path], on_change, math.inf)
        await trio.sleep(1)
        path.unlink()
        await trio.sleep(1)
        path.write_text("{ }")
        await trio.sleep(60)
        path.unlink()
        await trio.sleep(60)
        nursery.cancel_scope.cancel()
    assert seen == [True, False]


async def test_what_was_stopped_or_added_at_run_time_stays_so(autojump_clock):
    async with supervise(servers := {"a": Server()}) as sup:
        servers["b"] = Server()
        await sup.add_server("b", {"command": "in-memory"})
        await sup.stop("a")
        await sup.rewrite({"a": EDITED})
        assert [one.state for one in sup.status().values()] == ["stopped", "ready"]


async def test_the_library_follows_its_files(bench):
    async def value():
        return '"V": "2"' in (await sup.call_tool("a__environment")).text

    (secrets := bench.folder / "vars.env").write_text("V=1")
    path, seen = bench.write(bench.config(envFile="vars.env")), []
    async with open_supervisor(path, watch=True, on_event=seen.append) as sup:
        secrets.with_suffix(".new").write_text("V=2")
        secrets.with_suffix(".new").replace(secrets)
        await until(lambda: any(isinstance(one, ConfigReloaded) for one in seen))
        assert await value()
        (bench.folder / "mcp.json").write_text("{ broken")
        await until(lambda: any(isinstance(one, Warned) for one in seen))
        assert await value() and sup.status()["a"].restarts == 1


@pytest.mark.parametrize("name", ["a", "renamed"])
async def test_a_server_that_comes_back_waits_for_its_old_process(name, autojump_clock):
    async with supervise(servers := {"a": (server := Server())}) as sup:
        servers[name] = server
        *_, later = await together(
            sup.call_tool("a__write", {"sleep": 60}),
            sup.rewrite({}),
            sup.rewrite({name: {}}),
            sup.call_tool(f"{name}__write"),
            apart=1,
        )
    assert later.text == "write" and server.start_times[1] >= 60


async def test_the_watch_moves_with_the_project(bench):
    (project := bench.folder / "project").mkdir()
    bench.write(bench.config(), "project/.mcp.json")
    trust(discover_config(project))
    async with open_supervisor({"mcpServers": {}}, watch=True) as sup:
        await trio.testing.wait_all_tasks_blocked()
        with pytest.raises(ConfigError, match="does not exist"):
            await sup.reload(project_dir=bench.folder / "nowhere")
        await sup.reload(discover_config(project))
        assert sup.status()["a"].state == "ready"
        trust(discover_config(project), revoke=True)
        await until(lambda: sup.status()["a"].state == "untrusted")
