"""Recordings that are torn, partial, saved in other ways, or no recordings at all."""

import gzip
import json
import tracemalloc
from pathlib import Path

import pytest

import mcpsup
from mcpsup import testing
from mcpsup.testing.replay import lines
from tests.support.memory import outcome, supervise
from tests.support.recordings import Trace


def refusal(path, data=None, **options):
    if data is not None:
        path.write_bytes(data.encode() if isinstance(data, str) else data)
    with pytest.raises(mcpsup.ConfigError) as raised:
        testing.Replay(path, **options)
    assert str(raised.value).startswith(f"{path}: ")
    return str(raised.value).removeprefix(f"{path}: ")


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.encode("utf-16-be"),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: ("\n" + text.replace("\n", " \n\t\n")).encode(),
        lambda text: text.rstrip().encode(),
        lambda text: text.encode("utf-8-sig") * 2,
        lambda text: text.replace(": 1,", ": 1.0,").replace(": 1}", ": 1.0}").encode(),
    ],
    ids=[
        "bom",
        "powershell",
        "utf-16-be",
        "cr",
        "blank lines",
        "no last line end",
        "joined",
        "1.0",
    ],
)
async def test_a_file_reads_the_same_however_it_was_saved(trace, save):
    trace.call("get", {"city": "Zürich"}, "mild\u2028😀")
    trace.path.write_bytes(save(trace.text()))
    async with supervise({"a": testing.Replay(trace.path)}) as sup:
        assert (await sup.call_tool("a__get", {"city": "Zürich"})).text == "mild\u2028😀"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_recording_that_is_torn_anywhere_in_its_last_line_names_that_line(trace, encoding):
    trace.call("get", {}, "😀")
    data = ("\n" + trace.text().rstrip()).encode(encoding)
    for lost in range(1, 50):
        assert refusal(trace.path, data[:-lost]).startswith("line 13: the recording is torn")


def test_a_line_that_is_torn_in_the_middle_of_the_file_is_named(trace):
    whole = trace.text().splitlines()
    torn = "\n".join([*whole[:3], whole[3][:40] + whole[4], *whole[5:]])
    assert refusal(trace.path, torn).startswith("line 4: this line is torn")


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"server": 1}, '"server" must be a string'),
        ({"direction": ["in"]}, '"direction" must be "sent" or "received"'),
        ({"message": "hello"}, '"message" must be a JSON-RPC message'),
        ({"message": {"jsonrpc": "2.0", "id": 1, "method": 2}}, '"message" is no JSON-RPC message'),
        ({"connection": {}}, '"connection" must be a whole number'),
        ({"version": "1"}, '"version" must be a whole number'),
        ({"version": 2, "direction": "other"}, "the recording has version 2"),
    ],
)
def test_a_line_of_the_wrong_shape_is_named(trace, change, said):
    trace.lines[2] |= change
    assert refusal(trace.save()).startswith(f"line 3: {said}")


@pytest.mark.parametrize(
    ("data", "said"),
    [
        ("", "the file is empty"),
        ("\ufeff\r\n", "the file is empty"),
        ("12:00:01.123 a → tools/call get\n", "line 1: this is not a recording, since it is not"),
        ('{"version": 1, "event": "ready", "message": "a: ready"}', "line 1: this is a log, not"),
        (json.dumps({"mcpServers": {}}, indent=2), "line 1: this is not a recording"),
        ('{"mcpServers": {}}', "line 1: this is not a recording"),
        ('{"jsonrpc": "2.0", "id": 1, "result": {}}', "line 1: this is not a recording"),
        ("[]", "line 1: this is not a JSON object"),
        (gzip.compress(b"{}", mtime=0), "line 1: this is not a recording"),
        ('{"server": "é"}'.encode("cp1252"), "line 1: this is not UTF-8"),
    ],
)
def test_a_file_that_is_no_recording_is_called_that(tmp_path, data, said):
    assert refusal(tmp_path / "file", data).startswith(said)


def test_a_file_that_is_missing_or_too_large_is_refused(trace, monkeypatch):
    assert refusal(trace.path) == "cannot be read: No such file or directory"
    monkeypatch.setattr(lines, "MAX_SIZE", 100)
    assert refusal(trace.save()).startswith("is larger than the limit")


def test_a_trace_without_a_preamble_says_how_to_record(tmp_path):
    (trace := Trace(tmp_path / "a.jsonl", preamble=False)).call("get", {}, "got")
    said = refusal(trace.save())
    assert 'no handshake for the server "a"' in said and "`mcpsup trace -o FILE`" in said


def test_one_of_several_servers_must_be_named(trace):
    Trace(trace.path, server="notes", lines=trace.lines)
    assert refusal(trace.save()) == 'has 2 servers: "a", "notes". Choose one with server="NAME".'
    assert refusal(trace.path, server="note").startswith('has no server "note", only "a", "notes"')


async def test_an_answer_that_was_cut_fails_in_its_place_and_spoils_no_other(trace):
    id = trace.start("get")
    trace.line("received", {"id": id, "preview": '{"jsonrpc":'}, size=10**8)
    trace.call("get", {}, "second")
    with pytest.warns(UserWarning, match="cut 1 message short, first at line 12"):
        replay = testing.Replay(trace.save())
    async with supervise({"a": replay}) as sup:
        assert "cut its answer short, at line 12" in str(await outcome(sup.call_tool("a__get")))
        assert (await sup.call_tool("a__get")).text == "second"


async def test_a_gap_is_warned_of_and_named_when_a_call_is_missing(trace):
    trace.answer(99, "to a request that was lost", dropped=12)
    trace.call("get", {}, "got")
    with pytest.warns(UserWarning, match="lost 12 lines, first before line 11"):
        replay = testing.Replay(trace.save())
    async with supervise({"a": replay}) as sup:
        assert (await sup.call_tool("a__get")).text == "got"
        assert "lost 12 lines" in str(await outcome(sup.call_tool("a__put")))


async def test_no_call_gets_the_answer_of_another_for_its_own_that_is_lost(trace):
    trace.call("get", {"n": 1}, "first")
    trace.call("get", {"n": 2}, "only")
    trace.start("get", {"n": 3})
    trace.answer(99, "to a request that was lost", dropped=2)
    for number in (1, 3):
        trace.call("get", {"n": number}, "later")
    with pytest.warns(UserWarning, match="lost 2 lines"):
        replay = testing.Replay(trace.save())
    async with supervise({"a": replay}) as sup:
        results = [await outcome(sup.call_tool("a__get", {"n": n})) for n in (1, 2, 1, 2, 3)]
    assert [one.text for one in results[:2]] == ["first", "only"]
    assert len(replay.unrecorded) == 3


def test_a_recording_of_small_calls_takes_a_few_times_its_size_in_memory(trace):
    for number in range(1000):
        trace.call("get", {"n": number}, str(number))
    size = trace.save().stat().st_size
    tracemalloc.start()
    try:
        replay = testing.Replay(trace.path)
        assert replay and tracemalloc.get_traced_memory()[0] < 3 * size
    finally:
        tracemalloc.stop()


async def test_a_recording_of_version_1_is_replayed():
    replay = testing.Replay(Path(__file__).parents[1] / "surface/version-1/recording.jsonl")
    async with supervise({"notes": replay}) as sup:
        assert (await sup.call_tool("notes__search", {"query": "milk"})).text == "Buy milk."
