"""Which recorded call answers a request, and what is said if none does."""

import pytest

import mcpsup
from mcpsup import testing
from mcpsup.testing.replay import matching, nearest
from tests.support.memory import outcome, supervise, tool
from tests.support.recordings import Trace


async def answers(trace, *arguments, tool="get"):
    """The text of each call's result, or its error's message."""
    async with supervise({"a": testing.Replay(trace.save())}) as sup:
        results = [await outcome(sup.call_tool(f"a__{tool}", one)) for one in arguments]
    return [one.message if isinstance(one, mcpsup.ServerError) else one.text for one in results]


async def test_a_repeated_call_gets_its_answers_in_order_and_then_the_last(either):
    for key, answer in [("x", "x1"), ("y", "y1"), ("x", "x2")]:
        either.call("get", {"key": key}, answer)
    asked = [{"key": key} for key in "xxyxy"]
    assert await answers(either, *asked) == ["x1", "x2", "y1", "x2", "y1"]


@pytest.mark.parametrize(
    ("recorded", "given", "matches"),
    [
        ({"a": 1, "b": {"c": 2, "d": 3}}, {"b": {"d": 3, "c": 2}, "a": 1}, True),
        ({"n": 1.0, "big": 1e21}, {"n": 1, "big": 10**21}, True),
        ({"n": 1}, {"n": True}, False),
        ({"n": 1}, {"n": "1"}, False),
        ({"n": 2**64}, {"n": 2**64 + 1}, False),
        ({"list": [1, 2]}, {"list": [2, 1]}, False),
        ({"_meta": 1}, {"_meta": 2}, False),
        ({"token": "[redacted]"}, {"token": "s3cret"}, True),
        ({"pin": "[redacted]"}, {"pin": 123456}, True),
        ({"token": "[redacted]"}, {}, False),
        ({"token": "[redacted]", "n": 1}, {"token": "s3cret", "n": 2}, False),
        ({"urls": ["/1?key=[redacted]&x"]}, {"urls": ["/1?key=s3cret&x"]}, True),
        ({"urls": ["/1?key=[redacted]&x"]}, {"urls": ["/2?key=s3cret&x"]}, False),
        ({"dsn": "[redacted]@one/[redacted]"}, {"dsn": "me@one/pw"}, True),
        ({"dsn": "[redacted]@one/[redacted]"}, {"dsn": "me@two/pw"}, False),
        ({"by": {"[redacted]": "[redacted]", "m": 1}}, {"by": {"m": 1, "z": "s3cret"}}, True),
        ({"by": {"[redacted]": 1}}, {"by": {"z": 2}}, False),
    ],
)
async def test_arguments_match_by_meaning_and_a_mask_by_what_is_around_it(
    trace, recorded, given, matches
):
    trace.call("get", recorded, "found")
    [said] = await answers(trace, given)
    assert said == "found" if matches else "was not recorded" in said
    assert "s3cret" not in said


async def test_a_mask_stands_for_no_more_values_than_there_were_calls(trace):
    for answer in "12":
        trace.call("get", {"table": "[redacted]"}, answer)
    *known, other = await answers(trace, *({"table": name} for name in "ababc"))
    assert known == ["1", "2", "1", "2"] and "already stood for another" in other


@pytest.mark.parametrize(
    ("calls", "reads"),
    [("ggpgpg", "0 0b 1 2"), ("pg", "1"), ("ppg", "2"), ("gggg", "0 0b 0b 0b"), ("gpgg", "0 1 1")],
)
async def test_a_read_shows_the_writes_that_have_been_replayed_and_no_others(either, calls, reads):
    either.pair("tools/list", {}, {"tools": [tool("get", readOnlyHint=True), tool("put")]})
    for answer in ("0", "0b", None, "1", None, "2"):
        either.call("get" if answer else "put", {}, answer or "")
    async with supervise({"a": testing.Replay(either.save())}) as sup:
        said = [(await sup.call_tool({"g": "a__get", "p": "a__put"}[one])).text for one in calls]
    assert list(filter(None, said)) == reads.split()


async def test_the_call_with_the_least_masked_is_chosen(trace):
    for url in ("[redacted]", "/a?[redacted]", "/a?1"):
        trace.call("get", {"url": url}, url)
    given = [{"url": url} for url in ("/a?1", "/a?2", "/b")]
    assert await answers(trace, *given) == ["/a?1", "/a?[redacted]", "[redacted]"]


async def test_equal_ids_of_two_connections_or_servers_are_kept_apart(trace):
    other = Trace(trace.path, server="b", lines=trace.lines)
    for trace.connection in (1, 2):
        trace.start("get", {"n": trace.connection}, id=50)
    other.answer(other.start("get", {"n": 1}, id=50), "of b")
    for trace.connection in (1, 2):
        trace.answer(50, f"on {trace.connection}")
    async with supervise({"a": testing.Replay(trace.save(), server="a")}) as sup:
        assert [(await sup.call_tool("a__get", {"n": n})).text for n in (1, 2)] == ["on 1", "on 2"]


async def test_attempts_whose_answer_no_caller_got_take_no_place_in_the_order(trace):
    trace.answer(trace.start("get"), "to a probe")
    trace.start("get", call=1)  # and it crashes
    trace.connection = 2
    trace.answer(trace.start("get", call=1), "first")
    trace.cancel(id := trace.start("get", call=2))
    trace.answer(id, "too late")
    trace.refuse(trace.start("get", call=3), -32020, "the headers do not match")
    trace.answer(trace.start("get", call=3), "second")
    assert await answers(trace, {}, {}, {}) == ["first", "second", "second"]


async def test_a_call_that_has_no_answer_fails_with_the_reason(trace):
    trace.start("get", {"n": 1})
    trace.cancel(id := trace.start("get", {"n": 2}))
    trace.refuse(id, 0, "Request cancelled")
    never, cancelled = await answers(trace, {"n": 1}, {"n": 2})
    assert f"{trace.path}:11, but it was never answered" in never
    assert f"{trace.path}:12, but it was cancelled" in cancelled


async def test_a_call_that_was_not_recorded_names_the_nearest_and_how_it_differs(trace):
    for number in range(200):
        trace.call("get", {"city": f"town {number}", "days": number, "unit": "C"}, "")
    trace.call("get", {"city": "Zürich", "days": 3, "unit": "K"}, "")
    [said] = await answers(trace, {"city": "Zürich", "days": 4, "unit": "K", "wind": True})
    assert said == (
        'tools/call "get" was not recorded with these arguments. The nearest call is tools/call'
        f' "get" with {{"city":"Zürich","days":3,"unit":"K"}}, at {trace.path}:411.'
        " In this one, arguments.days is 4, and was 3; arguments.wind is new, as true."
    )


async def test_long_strings_are_shown_where_they_begin_to_differ(trace):
    trace.call("get", {"text": "x" * 9999 + "old"}, "")
    [said] = await answers(trace, {"text": "x" * 9999 + "new"})
    assert 'xnew", and was "…x' in said and len(said) < 1000


async def test_a_test_sees_the_unrecorded_calls_whose_errors_an_agent_has_swallowed(either):
    either.call("get", {}, "got")
    replay = testing.Replay(either.save())
    async with supervise({"a": replay}) as sup:
        await sup.toolbox().run("a__get", {})
        assert replay.unrecorded == []
        await sup.toolbox().run("a__put", {})
        await outcome(sup.read_resource("note://1"))
    put, read = replay.unrecorded
    assert put.startswith('tools/call "put" was not recorded. The nearest call is tools/call "get"')
    assert read.startswith('resources/read "note://1" was not recorded.')


async def test_a_test_sees_calls_of_tools_that_the_recording_does_not_list(trace):
    one, other = testing.Replay(trace.save()), testing.Replay(trace.path)
    async with mcpsup.open_supervisor(testing.config({"a": one, "b": other})) as sup:
        await sup.toolbox().run("a__missing", {})
        await outcome(sup.call_tool("absent", server="b"))
        await outcome(sup.call_tool("made_up"))
    names = [[said.split('"')[1] for said in replay.unrecorded] for replay in (one, other)]
    assert names == [["a__missing", "made_up"], ["absent", "made_up"]]


@pytest.mark.parametrize("given", ["plain 7", "page 7, key s3cret", "not recorded"])
def test_the_work_of_a_lookup_does_not_grow_with_the_recording(given, monkeypatch):
    def encodings(size):
        index, counted = matching.Index(), []
        for number in range(1000, 1000 + size):
            for url in (f"plain {number}", f"page {number}, key [redacted]"):
                request = matching.subject("tools/call", {"name": "get", "url": url})
                index.add(matching.key(request), number)
        near = nearest.Nearest(entry.request for entry in index.entries.values())
        request = matching.subject("tools/call", {"name": "get", "url": given.replace("7", "1007")})
        with monkeypatch.context() as patch:
            encode = matching.codec.encode
            patch.setattr(matching.codec, "encode", lambda one: counted.append(1) or encode(one))
            assert index.find(request) or near.find(request)
        return len(counted)

    assert encodings(1000) < 1.5 * encodings(50)
