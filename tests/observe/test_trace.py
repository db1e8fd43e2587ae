"""The library's trace and recordings, on servers in memory."""

import asyncio
import gc
import json
import os
from pathlib import Path

import pytest
import trio
from msgspec import Raw

import mcpsup
from mcpsup import ConfigError, NotFound, aio, sync, testing
from mcpsup.observe.trace import buffer
from tests.support.homes import is_owners_only
from tests.support.memory import Server, answer, asking, outcome, supervise, text, together

SAMPLE = Path(__file__).parents[1] / "surface/version-1/recording.jsonl"


async def read(stream):
    stream.close()
    return [line async for line in stream]


def methods(lines):
    return [line.message["method"] for line in lines if "method" in line.message]


def calls(lines):
    return [line for line in lines if line.message.get("method") == "tools/call"]


def stored(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


async def test_a_call_shows_as_its_request_its_progress_and_its_answer(autojump_clock, modern):
    async with supervise(server := Server(modern=modern)) as sup:
        await sup.call_tool("a__write", {"before": True})
        trace = sup.trace()
        await sup.call_tool("a__read", {"ticks": 1})
        sent, progress, answered = lines = await read(trace)
    assert [line.direction for line in lines] == ["sent", "received", "received"]
    assert sent.message["params"] == server.calls("read")[0]["params"]
    assert progress.message["method"] == "notifications/progress"
    assert answered.message["id"] == sent.message["id"]
    assert answered.message["result"]["content"] == text("read")["content"]
    call = sup.seen(mcpsup.CallEnded)[-1].call
    assert {(one.server, one.connection, one.call) for one in lines} == {
        ("a", sent.connection, call)
    }


async def test_a_question_shows_with_its_answer(modern):
    server = Server(modern=modern, on=asking("elicitation/create"))
    reply = {"action": "accept", "content": {"name": "Ada"}}
    async with supervise(server, on_elicit=lambda _: reply) as sup:
        trace = sup.trace()
        await sup.call_tool("a__write")
        _, asked, told, _ = await read(trace)
    assert (asked.direction, told.direction) == ("received", "sent")
    assert b"Who?" in asked.json and b'{"name":"Ada"}' in told.json


async def test_a_resent_call_keeps_its_id_on_a_new_connection(modern):
    async with supervise(Server(modern=modern)) as sup:
        trace = sup.trace()
        await sup.call_tool("a__read", {"crash": 1})
        lines = await read(trace)
    first, second = calls(lines)
    assert first.call == second.call and first.connection != second.connection
    assert "tools/list" in methods(lines)


async def test_replicas_and_standbys_each_have_a_connection(autojump_clock):
    async with supervise({"a": Server(replicas=2), "b": Server(standby=True)}, wait=False) as sup:
        trace = sup.trace()
        await trio.sleep(5)
        opened = [one for one in await read(trace) if methods([one]) == ["initialize"]]
    assert sorted(one.server for one in opened) == ["a", "a", "b", "b"]
    assert len({one.connection for one in opened}) == 4


async def test_only_the_named_servers_show():
    async with supervise({"a": Server(), "b": Server()}) as sup:
        with pytest.raises(NotFound, match='Unknown server "c"'):
            sup.trace("a", "c")
        of_b, of_all = sup.trace("b"), sup.trace()
        await together(sup.call_tool("a__read"), sup.call_tool("b__read"))
        assert {one.server for one in await read(of_b)} == {"b"}
        assert {one.server for one in await read(of_all)} == {"a", "b"}


async def test_a_trace_ends_with_its_supervisor():
    async with supervise(Server()) as sup:
        trace = sup.trace()
        await sup.call_tool("a__read")
    assert methods([line async for line in trace]) == ["tools/call"]


@pytest.mark.parametrize("is_closed", [True, False])
async def test_nothing_is_copied_once_nobody_watches(monkeypatch, is_closed):
    async with supervise(Server()) as sup:
        trace = sup.trace()
        if is_closed:
            trace.close()
        else:
            del trace
            gc.collect()
            await sup.call_tool("a__read")
        monkeypatch.setattr("mcpsup.supervision.trace.tap.codec", None)
        assert not (await sup.call_tool("a__read")).is_error


async def test_numbers_keep_their_digits():
    numbers = b"[1.10,1e400,123456789012345678901234567890.5]"
    async with supervise(Server(env={"API_KEY": "hunter2hunter2"})) as sup:
        trace = sup.trace()
        await sup.call_tool("a__read", {"numbers": Raw(numbers), "key": "hunter2hunter2"})
        assert numbers + b',"key":"[redacted]"' in (await read(trace))[0].json


async def test_a_reader_that_falls_behind_loses_the_oldest_lines_and_is_told(monkeypatch):
    monkeypatch.setattr(buffer, "CAPACITY", 10_000)
    async with supervise(Server()) as sup:
        trace = sup.trace()
        for number in range(50):
            await sup.call_tool("a__read", {"number": number, "padding": "x" * 1000})
        lines = await read(trace)
    assert sum(len(line.json) for line in lines) < 12_000
    assert lines[0].dropped + len(lines) == 100 and not any(one.dropped for one in lines[1:])
    assert calls(lines)[-1].message["params"]["arguments"]["number"] == 49


async def test_a_message_larger_than_the_buffer_comes_whole(monkeypatch):
    monkeypatch.setattr(buffer, "CAPACITY", 10_000)
    async with supervise(Server()) as sup:
        trace = sup.trace()
        await sup.call_tool("a__read", {"text": "x" * 100_000})
        sent, answered = await read(trace)
    assert len(sent.message["params"]["arguments"]["text"]) == 100_000 and not answered.dropped


async def test_max_bytes_leaves_the_envelope_and_a_preview():
    async with supervise(Server()) as sup:
        cut, whole = sup.trace(max_bytes=200), sup.trace()
        await sup.call_tool("a__read", {"text": "é" * 1000})
        (sent, answered), (original, _) = await read(cut), await read(whole)
    written = json.dumps(original.message, ensure_ascii=False, separators=(",", ":"))
    preview = sent.message.pop("preview")
    assert written.startswith(preview) and len(preview.encode()) in (199, 200)
    assert sent.message == {"jsonrpc": "2.0", "id": original.message["id"], "method": "tools/call"}
    assert (sent.size, answered.size) == (len(written.encode()), None)


async def test_a_recording_begins_with_the_handshake_and_whole_lists(tmp_path, modern):
    server = Server(modern=modern, denyTools=["put"])
    server.instructions = "Read first."
    async with supervise(server) as sup, sup.record(path := tmp_path / "a.jsonl"):
        await sup.call_tool("a__read")
    *preamble, sent, _ = lines = stored(path)
    assert [line.get("version") for line in lines] == [1] + [None] * (len(lines) - 1)
    assert all(line["preamble"] for line in preamble) and "preamble" not in sent
    asked, results = preamble[::2], [line["message"]["result"] for line in preamble[1::2]]
    opening = "server/discover" if modern else "initialize"
    assert [line["message"]["method"] for line in asked][:2] == [opening, "tools/list"]
    assert results[0]["instructions"] == "Read first."
    assert [one["name"] for one in results[1]["tools"]] == ["read", "write", "put"]


async def test_a_server_that_starts_later_gets_its_preamble_before_its_first_call(autojump_clock):
    servers = {"a": Server(), "b": Server()}
    servers["a"].start_delay = servers["b"].start_delay = 1
    async with supervise(servers, wait=False) as sup:
        trace = sup.trace(preamble=True)
        await sup.call_tool("a__read")
        await sup.wait_ready()
        lines = await read(trace)
    listed = [one for one in lines if one.preamble and "tools" in one.message.get("result", ())]
    assert sorted(one.server for one in listed) == ["a", "b"]
    assert all(len(one.message["result"]["tools"]) == 3 for one in listed)


async def test_a_recording_keeps_the_form_of_its_sample(tmp_path):
    async with supervise(Server()) as sup, sup.record(path := tmp_path / "a.jsonl"):
        await sup.call_tool("a__read")

    def forms(lines):
        return {frozenset((key, type(one)) for key, one in line.items()) for line in lines}

    assert forms(stored(SAMPLE)) == forms(stored(path))


@pytest.mark.parametrize("old", ["", "earlier\n"])
async def test_a_recording_is_private_and_destroys_nothing(tmp_path, old):
    (path := tmp_path / "a.jsonl").write_text(old)
    (tmp_path / "a.jsonl.1").write_text("earliest\n")
    path.chmod(0o666)
    async with supervise(Server()) as sup, sup.record(path):
        pass
    assert is_owners_only(path) and stored(path)[0]["version"] == 1
    kept = {one.read_text() for one in tmp_path.glob("a.jsonl.*")}
    assert kept == {"earliest\n", old} - {""}


async def test_whoever_has_opened_an_empty_public_file_does_not_get_the_recording(tmp_path):
    (path := tmp_path / "a.jsonl").touch()
    path.chmod(0o644)
    with path.open() as other:
        async with supervise(Server()) as sup, sup.record(path):
            pass
        assert stored(path) and not other.read()


async def test_a_named_pipe_becomes_private_and_is_not_waited_for(tmp_path):
    async def record():
        async with sup.record(path):
            pass

    os.mkfifo(path := tmp_path / "pipe", 0o644)
    async with supervise(Server()) as sup:
        assert "a pipe that nothing reads" in str(await outcome(record()))
        with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
            await record()
            assert reader.read().startswith(b'{"version":1,')
    assert is_owners_only(path)


async def test_overwrite_keeps_no_earlier_file(tmp_path):
    (path := tmp_path / "a.jsonl").write_text("earlier\n")
    async with supervise(Server()) as sup, sup.record(path, overwrite=True):
        pass
    assert stored(path)[0]["version"] == 1 and not list(tmp_path.glob("a.jsonl.*"))


async def test_a_block_that_fails_leaves_what_led_there(tmp_path):
    async def fail():
        async with sup.record(tmp_path / "a.jsonl"):
            await sup.call_tool("a__read")
            raise KeyError

    async with supervise(Server()) as sup:
        assert isinstance(await outcome(fail()), KeyError)
    assert stored(tmp_path / "a.jsonl")[-1]["message"]["result"] == text("read")


async def test_a_recording_that_cannot_be_made_whole_raises(tmp_path, monkeypatch):
    async def record(path):
        async with sup.record(path):
            await together(*(sup.call_tool("a__read") for _ in range(5)))

    async with supervise(Server(on={"tools/call": answer(text("x"))})) as sup:
        assert isinstance(await outcome(record(tmp_path / "no/a.jsonl")), ConfigError)
        monkeypatch.setattr(buffer, "CAPACITY", 0)
        assert "Record it again" in str(await outcome(record(tmp_path / "a.jsonl")))


def adder():
    server = testing.Server()
    server.tool(lambda a, b: a + b)
    return testing.config({"a": server})


def test_threads_trace_and_record(tmp_path):
    with sync.open_supervisor(adder()) as sup:
        with pytest.raises(NotFound), sup.record(tmp_path / "b.jsonl", "b"):
            pass
        with sup.record(tmp_path / "a.jsonl"):
            trace = sup.trace("a")
            sup.call_tool("<lambda>", {"a": 1, "b": 2}, server="a")
            assert next(trace).direction == "sent"
    assert [line.message["result"] for line in trace] == [text(3)]
    assert stored(tmp_path / "a.jsonl")[-1]["message"]["result"] == text(3)
    assert not (tmp_path / "b.jsonl").exists()


def test_asyncio_traces_and_records(tmp_path):
    async def main():
        async with aio.open_supervisor(adder()) as sup, sup.record(tmp_path / "a.jsonl"):
            with sup.trace() as trace:
                await sup.call_tool("<lambda>", {"a": 1, "b": 2}, server="a")
            return [line.direction async for line in trace]

    assert asyncio.run(main()) == ["sent", "received"]
    assert stored(tmp_path / "a.jsonl")[-1]["message"]["result"] == text(3)
