import json

from mcpsup import StartupProgress, Warned
from tests.support.homes import is_owners_only
from tests.support.memory import Server, outcome, supervise
from tests.support.processes import until


def lines(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


async def test_each_call_has_one_line_without_its_content(tmp_path):
    path = tmp_path / "logs" / "audit.jsonl"
    async with supervise(Server(), auditLog=str(path)) as sup:
        await sup.call_tool("a__read", {"crash": 1})
        await outcome(sup.call_tool("a__write", {"crash": 9}))
        await outcome(sup.call_tool("a\u2028\n"))
        await sup.toolbox(approve=lambda *_: False).run("a__put")
    assert [(one["tool"], one["outcome"], one["attempts"]) for one in lines(path)] == [
        ("a__read", "ok", 2),
        ("a__write", "outcome_unknown", 1),
        ("a\u2028\n", "not_found", 0),
        ("a__put", "declined", 0),
    ]
    fields = "version time client client_id server method tool outcome duration attempts"
    assert list(lines(path)[0]) == fields.split() and is_owners_only(path)


async def test_content_is_added_on_request_after_what_is_there(tmp_path):
    (path := tmp_path / "audit.jsonl").write_text('{"version": 1}')
    settings = {"path": str(path), "arguments": True, "outputChars": 3}
    async with supervise(Server(), auditLog=settings) as sup:
        await sup.call_tool("a__write", {"key": 1})
    old, new = lines(path)
    assert (old, new["arguments"], new["output"]) == ({"version": 1}, {"key": 1}, "wr…")


async def test_an_unwritable_log_stops_no_call_and_its_gap_is_counted(tmp_path):
    (path := tmp_path / "audit.jsonl").mkdir()
    async with supervise(Server(), auditLog=str(path)) as sup:
        await until(lambda: sup.seen(Warned))
        for _ in range(3):
            assert (await sup.call_tool("a__read")).text == "read"
        path.rmdir()
    [warning] = sup.seen(Warned)
    assert "audit log" in warning.message
    assert sum(one.get("lost", 1) for one in lines(path)) == 3


async def test_a_host_hears_how_far_the_start_is(autojump_clock):
    servers = {"slow": Server(), "broken": Server(restart="never"), "off": Server(start="manual")}
    servers["slow"].start_delay, servers["broken"].failing_starts = 3, 9
    async with supervise(servers) as sup:
        steps = [(one.server, one.state, one.done, one.total) for one in sup.seen(StartupProgress)]
    assert steps == [("broken", "failed", 1, 2), ("slow", "ready", 2, 2)]
