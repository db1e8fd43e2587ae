"""Verdicts and figures, from histories that are written out here."""

import base64
import hashlib
import json
import re
from collections import Counter

import pytest

from mcpsup import ConfigError
from mcpsup.chaos import html_report, pages, text_report
from mcpsup.chaos.history import CallRecord, Fault, History, ProcessRecord, Readback
from mcpsup.chaos.markers import Markers
from mcpsup.chaos.plan import Plan
from mcpsup.chaos.report import summarise
from mcpsup.config.model import ServerConfig
from mcpsup.observe.events import ServerEnded, StateChanged
from mcpsup.observe.states import State
from mcpsup.transports.base import Failure

KILL = 10


def run_of(*writes, name="a", **settings):
    """Each write is when it began, its outcome, and how often it shows. It lasts half a second."""
    history = History(configs={name: ServerConfig(name=name, **settings)}, ended=30)
    history.faults.append(kill := Fault(KILL, name, "kill"))
    history.processes += [
        ProcessRecord(number=0, server=name, began=0, ended=KILL, fatal_fault=kill),
        ProcessRecord(number=1, server=name, began=KILL + 3, ended=30),
    ]
    for number, (began, outcome, _) in enumerate(writes):
        call = CallRecord(number=number, server=name, began=began, deadline=99, is_write=True)
        call.tool, call.marker = f"{name}__add", f"m{number}"
        call.end(outcome, began + 0.5)
        history.calls.append(call)
        history.effects[number] = [] if outcome == "unavailable" else [int(began > KILL)]
    counts = +Counter({number: write[2] for number, write in enumerate(writes)})
    readback = Readback(server=name, tool="show", time=29, counts=counts, ever_shown=set(counts))
    history.readbacks.append(readback)
    return history


def found(history):
    return [
        (one["kind"], one["cause"], [write["call"] for write in one["writes"]])
        for one in summarise(history, 0)["findings"]
    ]


def test_markers_are_found_wherever_they_are_and_only_in_their_own_run():
    markers = Markers()
    blob = base64.b64encode(markers.of(4).encode("utf-16")).decode()
    result = {
        "content": [
            {"text": json.dumps([f"a{markers.of(1).upper()}9", Markers().of(7)])},
            {"resource": {"text": markers.of(10**7) + markers.of(1)}},
            {"resource": {"blob": blob}},
            {"resource": {"blob": "not base64 é"}},
        ],
        "structuredContent": {markers.of(2): [[{"deep": markers.of(3)}], None, 1.5]},
    }
    assert markers.count_in(result) == {1: 2, 2: 1, 3: 1, 4: 1, 10**7: 1}
    assert markers.of(10**6) not in markers.of(10**7)


@pytest.mark.parametrize(
    ("body", "following"),
    [
        ({"nextCursor": "c"}, {"start_cursor": "c"}),
        ({"meta": {"next_page_token": "t"}}, {}),
        ({"truncated": True}, {}),
        ({"next_cursor": "c", "has_more": False}, None),
        ({"next_cursor": None, "rows": [{"truncated": True}]}, None),
    ],
)
def test_a_page_is_told_from_a_whole_result(body, following):
    tool = {"inputSchema": {"properties": {"start_cursor": {}}}}
    assert pages.continuation({"content": [], "structuredContent": body}, tool) == following


@pytest.mark.parametrize(
    ("call", "verify", "said"),
    [({}, {}, "nothing to look for"), ({"k": "{id}"}, {"k": "{id}"}, "belongs")],
)
def test_a_verify_that_could_not_fail_is_refused(call, verify, said):
    with pytest.raises(ConfigError, match=said):
        Plan(calls=[("a__add", call)], verify=[("a__show", verify)])


@pytest.mark.parametrize("outcome", ["outcome_unknown", "timeout", "tool_error", "server_error"])
def test_a_write_that_may_have_run_may_go_either_way(outcome):
    assert found(run_of((1, "ok", 1), (2, outcome, 0), (3, outcome, 1))) == []


def test_a_write_that_did_not_run_must_not_show():
    history = run_of((1, "ok", 1), (11, "unavailable", 1), (12, "unavailable", 0))
    assert found(history) == [("phantom", None, [1])]
    assert summarise(history, 0)["findings"][0]["writes"][0]["fault"] == "kill"


def test_each_write_of_a_finding_names_the_one_that_it_overlapped():
    history = run_of(
        (1, "ok", 1), (8, "ok", 0), (8.1, "ok", 0), (11, "unavailable", 1), (11.1, "ok", 1)
    )
    lost, phantom = summarise(history, 0)["findings"]
    assert [(one["fault"], one["overlapped"]) for one in lost["writes"] + phantom["writes"]] == [
        ("kill", 2),
        ("kill", 1),
        ("kill", 4),
    ]


def test_each_loss_is_put_down_to_its_own_cause():
    race = [(1, "ok", 0), (1.1, "ok", 1)]
    alone = [(3, "ok", 0), (4, "ok", 1)]
    unsaved = [(8, "ok", 0), (8.1, "ok", 0)]
    assert found(run_of(*race, *alone, *unsaved, (20, "ok", 1))) == [
        ("lost", "overlap", [0]),
        ("lost", "none", [2]),
        ("lost", "process_end", [4, 5]),
    ]


def test_a_race_just_before_a_kill_is_not_blamed_on_the_kill():
    history = run_of((1, "ok", 0), (1.1, "ok", 1), (2, "ok", 1), (9, "ok", 0), (9.1, "ok", 1))
    assert found(history) == [("lost", "overlap", [0, 3])]


def test_a_store_that_starts_afresh_is_told_from_one_that_saves_late():
    history = run_of((1, "ok", 0), (5, "ok", 0), (20, "ok", 1))
    history.processes.append(ProcessRecord(number=2, server="a", began=0, ended=3))
    history.effects[0] = [2]
    assert found(history) == [("lost", "wiped", [0, 1])]
    history = run_of((1, "ok", 0), (5, "ok", 0), (20, "ok", 1), (21, "ok", 0))
    history.processes.append(ProcessRecord(number=2, server="a", began=0, ended=3))
    history.effects[0], history.processes[1].ended = [2], 22
    assert found(history) == [("lost", "process_end", [0, 1, 3])]


def test_calls_that_only_wait_together_do_not_overlap():
    history = run_of((1, "ok", 0), (1.1, "ok", 1), (2, "ok", 1), max_concurrency=1)
    assert found(history) == [("lost", "none", [0])]


def test_a_write_that_was_sent_once_is_no_duplicate_however_often_it_shows():
    assert found(run_of((1, "ok", 1), (2, "ok", 3))) == []


def test_the_markers_of_a_tool_that_only_reads_are_not_looked_for():
    history = run_of((1, "ok", 1), (2, "ok", 0))
    history.calls[1].tool, history.calls[1].is_read_only = "a__search", True
    assert found(history) == []


def test_a_recovery_is_split_into_detection_backoff_and_start():
    history = run_of((1, "ok", 1), (14, "ok", 1))
    ended = {"server": "a", "failure": Failure(cause="it ended"), "gave_up": False}
    history.events += [
        (KILL + 0.25, ServerEnded(**ended, retry_in=0.5)),
        (KILL + 1, ServerEnded(**ended, retry_in=2)),
        (KILL + 4, StateChanged(server="a", state=State.READY, previous=State.RESTARTING)),
    ]
    [fault] = summarise(history, 0)["servers"]["a"]["timeline"]
    parts = {"recovery": 4.5, "detection": 0.25, "backoff": 2.5, "start": 1.25}
    assert fault == {"time": KILL, "fault": "kill", **parts}


@pytest.mark.parametrize(("errors", "notes"), [(1, 0), (3, 1)])
def test_a_run_of_mostly_errors_gets_a_note(errors, notes):
    history = run_of((1, "ok", 1), (2, "ok", 1), *[(3, "tool_error", 0)] * errors)
    assert len(summarise(history, 0)["notes"]) == notes


def test_many_losses_read_as_one_finding_and_a_hostile_name_stays_text():
    name = "<script>\x1b[2J\n"
    report = summarise(run_of(*[(n / 10, "ok", 0) for n in range(80)], (20, "ok", 1), name=name), 0)
    text, page = "\n".join(text_report.lines(report)), html_report.render(report)
    assert report["violation_count"] == 1 and "lost 80 of 81" in text and "\x1b" not in text
    assert "<script" not in page and page.index("Lost 80 of 81") < page.index("<svg")
    style = re.search("<style>(.*)</style>", page, re.DOTALL)[1]
    assert base64.b64encode(hashlib.sha256(style.encode()).digest()).decode() in page
    assert "--surface:" in style and "style=" not in page
