"""What a trace keeps to itself."""

import base64
import json
from urllib.parse import quote

import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st

import mcpsup
from mcpsup import testing
from mcpsup.observe.trace.masking import SLICE, Secrets, finish, mask_json
from tests.observe.test_trace import calls, read
from tests.support.memory import Server, answer, asking, outcome, supervise, text, tool
from tests.support.remote import browse

MASK = "[redacted]"
SECRET = 'pä"ss\\word/9 &x'


async def echo(process, request):
    return text(json.dumps(request["params"].get("arguments")))


async def traced_result(result, **settings):
    async with supervise(Server(on={"tools/call": answer(result)}, **settings)) as sup:
        trace = sup.trace()
        assert (await sup.call_tool("a__read")).raw == result
        return (await read(trace))[-1].message["result"]


async def test_a_configured_secret_is_masked_wherever_and_however_it_stands():
    spellings = [SECRET, json.dumps(json.dumps(SECRET)), quote(SECRET)]
    found = {
        SECRET: spellings,
        "encoded": base64.b64encode(SECRET.encode()).decode(),
        "pin": 918273,
        "requestId": SECRET,
    }
    env = {"PASSWORD": SECRET, "PIN_KEY": "918273"}
    result = await traced_result({"content": [], "structuredContent": found}, env=env)
    assert result["structuredContent"] == {
        MASK: [MASK, json.dumps(json.dumps(MASK)), MASK],
        "encoded": MASK,
        "pin": MASK,
        "requestId": MASK,
    }


async def test_what_only_looks_like_a_secret_is_left_alone():
    image = {"type": "image", "mimeType": "image/png", "data": "A" * 300 + "Xy12" + "A" * 300}
    said = text("sorted(rows, key=lambda row: row.id) Bearer instruments")["content"]
    result = {"content": [*said, image], "structuredContent": {"total": 9182730}}
    env = {"A_KEY": "text", "B_KEY": "Xy12", "C_KEY": "918273", "D_KEY": "call"}
    assert await traced_result(result, env=env) == result


async def test_one_servers_secret_is_masked_in_anothers_messages_also_after_a_reload():
    async with supervise({"a": Server(on={"tools/call": echo}), "b": Server()}) as sup:
        trace = sup.trace("a")
        await sup.call_tool("a__read")
        await sup.rewrite({"a": {}, "b": {"env": {"TOKEN": "hunter2hunter2"}}})
        await sup.call_tool("a__read", {"file": "TOKEN=hunter2hunter2"})
        *_, sent, answered = await read(trace)
    assert b"TOKEN=[redacted]" in sent.json and b"TOKEN=[redacted]" in answered.json


async def test_the_preamble_is_masked():
    server = Server(env={"TOKEN": "hunter2hunter2"})
    server.instructions = server.tools[0]["description"] = "Uses hunter2hunter2."
    async with supervise(server) as sup:
        written = b"".join(line.json for line in await read(sup.trace(preamble=True)))
    assert written.count(b"Uses [redacted].") == 2


async def test_no_cut_leaves_a_part_of_a_secret():
    async with supervise(Server(env={"TOKEN": "QZ7QZ8QZ9QZ0"})) as sup:
        traces = [sup.trace(max_bytes=limit) for limit in range(80, 140)]
        await sup.call_tool("a__read", {"text": "QZ7QZ8QZ9QZ0 " * 50})
        lines = [(await read(trace))[0] for trace in traces]
    assert all(line.size and b"QZ" not in line.json for line in lines)


@pytest.mark.parametrize("name", ["TOKEN", "PHRASE"])
async def test_masks_that_shorten_a_preview_do_not_bring_a_cut_secret_into_it(name):
    secret = "QZ correct horse battery staple " * 20 + "end"
    async with supervise(Server(env={name: secret})) as sup:
        traces = [sup.trace(max_bytes=limit) for limit in range(1000, 1700, 50)]
        await sup.call_tool("a__read", {"text": secret * 30})
        lines = [(await read(trace))[0] for trace in traces]
    assert all(line.size and b"QZ" not in line.json for line in lines)


async def test_a_long_value_with_an_innocent_name_is_masked_in_base64_too():
    said = text(base64.b64encode(SECRET.encode()).decode())
    assert await traced_result(said, env={"PHRASE": SECRET}) == text(MASK)


async def test_a_word_from_a_file_is_masked_whatever_the_names(tmp_path):
    (path := tmp_path / "a.txt").write_text("sunshine\n")
    assert await traced_result(text("sunshine"), args=[f"${{file:{path}}}"]) == text(MASK)


async def test_a_logins_token_is_masked(remote):
    remote.protected = True
    remote.on["tools/call"] = lambda visit: visit.reply(
        200, visit.answer(text(visit.headers["authorization"]))
    )
    async with mcpsup.open_supervisor(remote.config()) as sup:
        await sup.login("a", on_url=browse)
        trace = sup.trace()
        await sup.call_tool("a__read")
        assert (await read(trace))[-1].message["result"] == text(f"Bearer {MASK}")


async def test_a_setup_call_shows_only_its_arguments_names(autojump_clock, modern):
    server = Server(
        modern=modern,
        on={"tools/call": echo},
        restoreTools=["write"],
        afterStart=[{"tool": "put", "arguments": {"user": "first-word", "deep": {"n": 1}}}],
        health={"tool": {"tool": "read", "arguments": {"probe": "second-word"}}, "interval": 1},
    )

    async def on_start(process):
        await process.call_tool("put", {"user": "third-word"})

    config = testing.config({"a": server})
    async with mcpsup.open_supervisor(config, on_start=on_start, wait=False) as sup:
        trace = sup.trace()
        await sup.call_tool("a__write", {"password": "fourth-word"})
        await sup.restart("a")
        await trio.sleep(2)
        await sup.call_tool("a__read", {"later": "first-word third-word fourth-word open"})
        lines = await read(trace)
    assert not any(b"-word" in line.json for line in lines)
    shown = [line.message["params"]["arguments"] for line in calls(lines)]
    assert shown.count({"password": MASK}) == shown.count({"user": MASK, "deep": MASK}) == 2
    assert {"probe": MASK} in shown and {"later": f"{MASK} {MASK} {MASK} open"} in shown


async def test_a_refusal_of_a_setup_call_echoes_not_even_a_short_value():
    refusal = {**text("wrong code 42"), "isError": True}
    async with supervise(Server(on={"tools/call": answer(refusal)}, restoreTools=["write"])) as sup:
        trace = sup.trace()
        await sup.call_tool("a__write", {"code": "42"})
        assert b"wrong code [redacted]" in (await read(trace))[-1].json


async def test_what_a_user_enters_during_a_setup_call_is_masked(modern):
    server = Server(modern=modern, on=asking("elicitation/create"), restoreTools=["write"])
    reply = {"action": "accept", "content": {"password": "hunter2"}}
    async with supervise(server, on_elicit=lambda _: reply) as sup:
        trace = sup.trace()
        await outcome(sup.call_tool("a__write"))
        sent = [line.json for line in await read(trace) if line.direction == "sent"]
    assert len(sent) == 2 and b"hunter2" not in b"".join(sent)


async def test_what_was_entered_for_a_login_before_the_trace_is_masked_in_it(modern):
    server = Server(modern=modern, on=asking("elicitation/create"), restoreTools=["write"])
    reply = {"action": "accept", "content": {"password": "hunter2"}}
    async with supervise(server, on_elicit=lambda _: reply) as sup:
        await sup.call_tool("a__write")
        server.on["tools/call"] = answer(text("accept hunter2"))
        trace = sup.trace()
        await sup.call_tool("a__read")
        assert b"accept [redacted]" in (await read(trace))[-1].json


async def test_a_setup_calls_argument_leaves_the_protocol_its_words():
    first = [{"tool": "put", "arguments": {"cookies": "accept"}}]
    async with supervise(server := Server(afterStart=first)) as sup:
        server.on["tools/call"] = answer({"content": [], "action": "accept"})
        trace = sup.trace()
        await sup.call_tool("a__read")
        assert (await read(trace))[-1].message["result"]["action"] == "accept"


async def test_a_password_that_is_a_plain_word_leaves_the_tools_their_names():
    tools = [tool("postgres_query"), tool("as_hunter2hunter2")]
    server = Server(tools=tools, env={"PASSWORD": "postgres", "TOKEN": "hunter2hunter2"})
    async with supervise(server) as sup:
        trace = sup.trace(preamble=True)
        await sup.call_tool("a__postgres_query", {"password": "postgres"})
        lines = await read(trace)
    listed = [one["name"] for one in lines[3].message["result"]["tools"]]
    assert listed == ["postgres_query", f"as_{MASK}"]
    assert calls(lines)[0].message["params"]["name"] == "postgres_query"
    assert calls(lines)[0].message["params"]["arguments"] == {"password": MASK}


async def test_a_setup_calls_argument_leaves_the_tools_their_names():
    first = [{"tool": "use", "arguments": {"what": "database"}}]
    server = Server(tools=[tool("use"), tool("query_database")], afterStart=first)
    async with supervise(server) as sup:
        trace = sup.trace(preamble=True)
        await sup.call_tool("a__query_database")
        lines = await read(trace)
    assert lines[3].message["result"]["tools"][1]["name"] == "query_database"
    assert calls(lines)[0].message["params"]["name"] == "query_database"


def masked(value, secret, **options):
    work = mask_json(json.dumps(value, **options).encode(), [Secrets([secret])])
    return json.loads(b"".join(finish(work)))


@pytest.mark.parametrize("shift", range(-30, 2, 3))
def test_a_secret_is_found_across_two_slices_of_a_long_message(shift):
    before = "." * (SLICE + shift)
    assert masked([before + SECRET, "." * SLICE], SECRET)[0] == before + MASK


@pytest.mark.parametrize("shift", range(-8, 3))
def test_slices_divide_no_character_of_a_long_message(shift):
    before, after = "." * (shift % 4) + "😀" * (SLICE // 4 + shift), "é" * SLICE
    assert masked(before + SECRET + after, SECRET, ensure_ascii=False) == before + MASK + after


@pytest.mark.parametrize("escapes", range(245, 258))
def test_a_long_string_is_not_divided_within_a_secret_or_a_character(escapes):
    before, after = "\n" * escapes + "😀", "😀" * 300
    assert masked(before + SECRET + after, SECRET) == before + MASK + after


SPECIAL = st.text('"\\/n\nu0é,:[]{}1 ', max_size=8)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(SPECIAL, SPECIAL, SPECIAL, st.booleans())
def test_masking_leaves_json_of_the_same_shape(before, middle, after, ensure_ascii):
    secret = f"nQ{middle}Z7"
    value = {"a": [before + secret + after, 1.5], "b": before + after}
    result = masked(value, secret, ensure_ascii=ensure_ascii)
    assert secret not in result["a"][0] and (result["a"][1], result["b"]) == (1.5, value["b"])
