"""How a trace reads."""

import json

import pytest

from mcpsup.cli.trace_view import TraceView

START = 1_767_000_000


def line(time, direction, message, **fields):
    place = {"server": "a", "direction": direction, "connection": 1}
    return json.dumps({"time": START + time, **place, **fields, "message": message}).encode()


def exchange(time, id, method, params=None, *, took=0.002, answer=None, **fields):
    yield line(time, "sent", {"id": id, "method": method, "params": params or {}}, **fields)
    yield line(time + took, "received", {"id": id, **(answer or {"result": {}})}, **fields)


def note(time, event, **facts):
    return {"event": event, "time": START + time, "server": "a", "connection": 1, **facts}


def shown(*batch, pings=False):
    view = TraceView(width=lambda: 100, encoding="utf-8", has_colours=False, shows_pings=pings)
    text = (view.show(list(batch)) + view.unanswered()).decode()
    return [row.split(" ", 1)[1] for row in text.splitlines()]


def test_answers_find_their_requests_by_connection_direction_and_id():
    assert shown(
        line(0, "sent", {"id": 1, "method": "tools/call", "params": {"name": "one"}}, call=1),
        line(
            0, "sent", {"id": 1, "method": "prompts/get", "params": {"name": "two"}}, connection=2
        ),
        line(1, "received", {"id": 1, "method": "roots/list"}),
        line(1, "received", {"method": "notifications/progress", "params": {"progressToken": 1}}),
        line(1.25, "sent", {"id": 1, "result": {"roots": []}}),
        line(2, "received", {"id": "1", "error": {"code": -1, "message": "no"}}, connection=2),
        line(3, "received", {"id": 1, "result": {"content": [{"text": "bad"}], "isError": True}}),
    )[2:] == [
        "a   <- #1 roots/list",
        "a   <- #1 one: progress null",
        'a   -> #1 roots/list: ok in 250 ms {"roots":[]}',
        "a/2 <- #1 two: error -1 in 2.00 s no",
        "a   <- #1 one: tool error in 3.00 s bad",
    ]


def test_health_checks_show_only_when_they_are_news():
    probe, refusal = {"name": "check"}, {"error": {"code": -32601, "message": "no"}}
    batch = [
        *exchange(0, 5, "ping"),
        *exchange(1, 6, "ping", answer=refusal),
        *exchange(2, 7, "server/discover"),
        *exchange(3, 8, "tools/call", probe),
        *exchange(4, 9, "tools/call", probe),
        *exchange(5, 10, "tools/call", probe, answer=refusal),
        *exchange(6, 11, "ping", took=3),
    ]
    assert [row.split()[2] for row in shown(*batch)] == ["#8", "#8", "#10", "#11"]
    assert len(shown(*batch, pings=True)) == len(batch)


def test_a_crash_explains_the_missing_answer_and_the_second_request():
    request = {"id": 4, "method": "tools/call", "params": {"name": "read"}}
    assert shown(
        line(0, "sent", request, call=7),
        note(2, "ended", cause="it was killed by SIGKILL"),
        *exchange(3, 3, "tools/call", {"name": "read"}, call=7, connection=2),
    )[1:4] == [
        "a !! the connection ended: it was killed by SIGKILL",
        "a !! #4 read: got no answer in 2.00 s",
        "a/2 -> #3 tools/call read (again)",
    ]


def test_a_request_from_before_the_trace_is_timed_too():
    assert shown(
        note(0, "open", id=4, method="tools/call", tool="slow", age=60),
        line(1, "received", {"id": 4, "result": {}}),
    ) == ["a -> #4 tools/call slow (sent 60.00 s before this trace)", "a <- #4 slow: ok in 61.00 s"]


def test_a_message_that_was_cut_shows_its_tool_and_size():
    preview = '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"put","arguments":'
    message = {"id": 1, "method": "tools/call", "preview": preview}
    assert shown(line(0, "sent", message, size=50_000_000, call=1))[0].startswith(
        "a -> #1 tools/call put (50.0 MB)"
    )


@pytest.mark.parametrize("odd", [None, 1.5, "\x1b[2J\ud800\n" * 500, [[1]], {"\x07": {}}], ids=type)
def test_a_message_of_any_shape_is_one_harmless_line(odd):
    members = dict.fromkeys(["name", "uri", "progressToken", "requestId", "level", "data"], odd)
    bodies = [odd, members, {"content": odd}, {"content": [odd, members]}, {"task": odd}]
    methods = ["notifications/progress", "notifications/cancelled", "notifications/message"]
    messages = [
        *(
            {"id": odd if isinstance(odd, str) else None, key: body}
            for key in ("result", "error")
            for body in bodies
        ),
        *({"method": method, "params": members} for method in [*methods, "\x1b" * 5000]),
    ]
    rows = shown(*(line(0, "received", message, server="\x1b[0;0H") for message in messages))
    assert len(rows) == len(messages) and all(row.isprintable() and len(row) < 1500 for row in rows)
