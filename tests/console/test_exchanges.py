import json

import pytest

from mcpsup import NotFound
from mcpsup.console import exchanges
from mcpsup.console.exchanges import Exchanges, Selection


def line(direction, message, *, time=1, connection=1, **more):
    head = {"time": time, "server": "a", "direction": direction, "connection": connection}
    return json.dumps({**head, **more, "message": message}).encode()


def call(id, name="t", connection=1, **arguments):
    params = {"name": name, "arguments": arguments}
    return line("sent", {"id": id, "method": "tools/call", "params": params}, connection=connection)


def history(*traced):
    seen = Exchanges()
    for one in traced:
        seen.add("i", one)
    return seen


def statuses(seen, **selection):
    return [(one["target"], one["status"]) for one in reversed(seen.rows(Selection(**selection)))]


def details(seen):
    return [seen.get(one["id"]).detail() for one in reversed(seen.rows(Selection()))]


def test_an_answer_is_paired_by_connection_direction_and_id():
    seen = history(
        call(1, "first"),
        call(1, "second", connection=2),
        line("received", {"id": 1, "method": "roots/list"}),
        line("received", {"id": 1, "result": {"isError": True}}, time=3.5, connection=2),
        line("sent", {"id": 1, "result": {}}),
    )
    assert statuses(seen) == [("first", "pending"), ("second", "error"), ("", "ok")]
    assert details(seen)[1]["duration"] == 2.5


def test_a_request_that_will_get_no_answer_says_why():
    cancel = {"method": "notifications/cancelled", "params": {"requestId": 1}}
    ended = {"event": "ended", "server": "a", "connection": 1, "cause": "it was killed"}
    seen = history(call(1, "x"), call(2, "y"), call(2, "z", 2), line("sent", cancel), ended)
    assert statuses(seen, show="calls") == [
        ("x", "cancelled"),
        ("y", "unanswered"),
        ("z", "pending"),
    ]
    assert details(seen)[1]["cause"] == "it was killed"
    seen.note_end_of_trace("i")
    assert statuses(seen, show="problems")[-1] == ("z", "unanswered")


def test_a_filter_looks_into_the_bodies():
    seen = history(call(1, "x", city="Paris"), call(2, "y", city="Rome"))
    assert statuses(seen, text="PARIS city") == [("x", "pending")]
    assert statuses(seen, server="b") == statuses(seen, instance="j") == []


def test_the_history_is_bounded_in_bytes(monkeypatch):
    monkeypatch.setattr(exchanges, "MAX_BYTES", 100_000)
    answers = (line("received", {"id": id, "result": {"text": "x" * 9000}}) for id in range(50))
    [first] = details(seen := history(call("first")))
    for id, answer in enumerate(answers):
        seen.add("i", call(id))
        seen.add("i", answer)
    assert 80_000 < sum(one["size"] for one in seen.rows(Selection())) <= 100_000
    with pytest.raises(NotFound, match="no longer kept"):
        seen.get(first["id"])


def test_only_a_whole_request_is_offered_to_be_sent_again():
    preview = (
        '{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"long","x":"'
        + "[" * 99
        + "\\"
    )
    cut = line("sent", {"id": 2, "method": "tools/call", "preview": preview}, size=10**6)
    whole, detail = details(history(call(1, n=2**64 + 1), cut))
    assert whole["again"]["arguments"].replace(" ", "") == f'{{"n":{2**64 + 1}}}'
    assert (detail["again"], detail["target"], detail["request"]["is_cut"]) == (None, "long", True)


def test_a_line_that_is_too_deep_to_read_is_counted():
    seen = history(
        line("received", {"id": 1, "result": json.loads("[" * 255 + "]" * 255)}), call(2)
    )
    assert (seen.dropped, statuses(seen)) == (1, [("t", "pending")])
