"""A rule binds from the moment that it is read, also for calls that are on their way."""

import pytest
import trio

from mcpsup import open_supervisor
from tests.support.memory import Server, names, supervise, together, tool
from tests.support.processes import until

RULES = [{"denyTools": ["put"]}, {"allowTools": ["write"]}, {"disabled": True}]


@pytest.mark.parametrize("rule", RULES, ids=str)
@pytest.mark.parametrize("queue", [{}, {"maxConcurrency": 1}], ids=["pipe", "mcpsup"])
async def test_a_waiting_call_does_not_run_once_it_is_forbidden(rule, queue, autojump_clock):
    async with supervise(server := Server(**queue)) as sup:
        calls = sup.call_tool("a__write", {"block": 20}), sup.call_tool("a__put")
        running, waiting, _ = await together(*calls, sup.rewrite({"a": queue | rule}), apart=1)
        await trio.sleep(60)
    assert running.text == "write" and not waiting.may_have_run and not server.calls("put")


async def test_a_call_is_taken_back_out_of_a_real_pipe(bench):
    async def deny():
        await until(lambda: sup.status()["a"].running == 4)
        await sup.reload(bench.config(denyTools=["write"]))

    async def queued(name, **arguments):
        await until(lambda: bench.calls("block"))
        return await sup.call_tool(name, arguments)

    async with open_supervisor(bench.config()) as sup:
        block, *results, _ = await together(
            sup.call_tool("a__block", {"seconds": 1.5}),
            queued("a__write", key="first"),
            queued("a__echo", text="kept"),
            queued("a__write", key="x" * 1000),
            deny(),
        )
        assert (await sup.call_tool("a__echo", {"text": "after"})).text == "after"
    assert [getattr(one, "kind", None) or one.text for one in (block, *results)] == [
        *("done", "unavailable", "kept", "unavailable")
    ]
    assert not bench.calls("write")


async def test_a_read_is_not_replayed_on_a_version_where_it_writes(autojump_clock):
    async def upgrade():
        server.tools = [tool("read")]
        server.kill()

    async with supervise(server := Server()) as sup:
        failure, _ = await together(sup.call_tool("a__read", {"sleep": 9}), upgrade(), apart=1)
    assert failure.kind == "outcome_unknown" and len(server.calls("read")) == 1


@pytest.mark.parametrize(
    ("edit", "left"),
    [
        ({"denyTools": ["write"], "args": ["${UNSET_VARIABLE}"]}, ["a__read", "a__put"]),
        ({"allowTools": ["read"], "timeout": "soon"}, ["a__read"]),
    ],
)
async def test_an_edit_that_is_broken_elsewhere_still_confines(edit, left, autojump_clock):
    async with supervise(server := Server()) as sup:
        assert (await sup.rewrite({"a": edit})).problems
        assert await names(sup) == left and server.alive == [1]


async def test_an_edit_with_a_rule_in_doubt_fails_the_server(bench):
    async with open_supervisor(bench.config()) as sup:
        await sup.reload(bench.config(denyTool=["write"]))
        [failure] = await together(sup.call_tool("a__write"))
        assert await names(sup) == []
    assert "denyTool" in str(failure) and not bench.calls("write")


async def test_a_new_default_rule_binds_a_server_that_was_added(bench):
    async with open_supervisor({"mcpServers": {}}) as sup:
        await sup.add_server("a", bench.entry(allowTools=["echo", "write"]))
        pid = sup.status()["a"].pid
        await sup.reload({"mcpServers": {}, "defaults": {"denyTools": ["write"]}})
        assert (await names(sup), sup.status()["a"].pid) == (["a__echo"], pid)


@pytest.mark.parametrize(
    ("server", "own", "pattern", "allowed"),
    [
        ("p", ["x", "p__x"], "p__x", []),
        ("p", ["x", "y"], "p__x", ["x"]),
        ("p", ["x", "y"], "p__*", ["x", "y"]),
        ("p", ["x", "y"], "*", ["x", "y"]),
        ("search", ["search_docs", "delete"], "search*", ["search_docs"]),
        ("reader", ["delete"], "read*", []),
        ("git", ["git_log", "git_reset"], "git_*", ["git_log", "git_reset"]),
    ],
)
async def test_an_allow_list_admits_only_what_it_surely_means(
    server, own, pattern, allowed, autojump_clock
):
    async with supervise({server: Server(tools=list(map(tool, own)), allowTools=[pattern])}) as sup:
        assert await names(sup, server=server) == allowed
