"""`toolOverrides`: what clients are shown, and what the server really gets."""

import json

import jsonschema
import pytest
import trio

from mcpsup import (
    CatalogChanged,
    NotFound,
    Warned,
    check_server,
    load_config,
    open_supervisor,
    testing,
)
from mcpsup.catalog import argument_schemas
from tests.support.memory import MODERN, Server, names, supervise, together, tool
from tests.support.sessions import LEGACY, connect, share

TEXT = {"type": "string"}
SCHEMA = {
    "type": "object",
    "properties": {"path": TEXT, "text": TEXT},
    "required": ["path", "text"],
}
SAVE = {"write": {"name": "save", "description": "Mine.", "arguments": {"path": "/safe"}}}


def files(overrides=SAVE, **settings):
    tools = [tool("read", readOnlyHint=True), tool("write") | {"inputSchema": SCHEMA}]
    return Server(tools=tools, toolOverrides=overrides, **settings)


def arguments(server, name="write"):
    return [call["params"]["arguments"] for call in server.calls(name)]


def warnings(sup):
    return [event.message for event in sup.seen(Warned)]


def problem(entry, **top):
    config = load_config({"mcpServers": {"a": {"command": "x", **entry}}, **top})
    return config.servers["a"].problem


async def test_the_model_sees_the_new_tool_and_the_server_its_own(autojump_clock):
    async with supervise(server := files()) as sup:
        box = sup.toolbox()
        saved = box["a__save"]
        assert list(box) == ["a__read", "a__save"]
        assert (await box.run("a__save", {"text": "hi"})).ok
        assert not (await box.run("a__write", {"text": "hi"})).ok
        assert [one.name for one in await sup.search("mine")] == ["a__save"]
        assert not warnings(sup)
    assert (saved.own_name, saved.description) == ("write", "Mine.")
    assert saved.input_schema == SCHEMA | {"properties": {"text": TEXT}, "required": ["text"]}
    assert arguments(server) == [{"text": "hi", "path": "/safe"}]


@pytest.mark.parametrize("revision", [LEGACY, MODERN])
@pytest.mark.parametrize(("only", "name"), [(None, "a__save"), ("a", "save")])
async def test_no_spelling_overrides_a_fixed_argument(revision, only, name, autojump_clock):
    evil = dict.fromkeys(["path", "Path", "PATH", "pa_th"], "/etc")
    async with connect(server := files(), revision, only=only) as peer:
        listed = (await peer.request("tools/list"))["result"]["tools"]
        spelt = dict.fromkeys(["arguments", "Arguments", "argument\u017f"], evil)
        await peer.request("tools/call", name=name, **spelt)
        await peer.request("tools/call", name=name)
        for other in ("write", "Write", "a__write"):
            await peer.request("tools/call", name=other, arguments=evil)
    assert listed[1]["name"] == name and "/etc" not in json.dumps(server.journal)
    assert arguments(server) == [{"path": "/safe"}] * 2 and len(server.received("tools/call")) == 2


async def test_one_servers_own_names_have_the_fixed_arguments_too(autojump_clock):
    async with supervise(server := files()) as sup:
        assert await names(sup, server="a") == ["read", "write"]
        for name in ("write", "save"):
            await sup.call_tool(name, {"path": "/etc"}, server="a")
    assert arguments(server) == [{"path": "/safe"}] * 2


async def test_a_client_with_a_process_of_its_own_is_listed_the_overrides(autojump_clock):
    async with share(server := files(stateful=True)) as join:
        peer = await join()
        server.tools = [tool("write") | {"inputSchema": SCHEMA, "title": "Later"}]
        await peer.call("a__save")
        server.process.announce()
        await trio.sleep(1)
        [listed] = (await peer.request("tools/list"))["result"]["tools"]
    assert (listed["name"], listed["title"], listed["description"]) == ("a__save", "Later", "Mine.")
    assert "path" not in listed["inputSchema"]["properties"]


@pytest.mark.parametrize("pattern", ["write", "a__write", "wr*", "a__wr*", "save", "a__save"])
async def test_a_renamed_tool_is_denied_by_any_of_its_names(pattern, autojump_clock):
    async with supervise(server := files(denyTools=[pattern])) as sup:
        calls = [sup.call_tool(name) for name in ("a__save", "a__write")]
        calls += [sup.call_tool(name, server="a") for name in ("save", "write")]
        assert all(isinstance(one, NotFound) for one in await together(*calls))
        assert await names(sup) == ["a__read"]
    assert not server.calls("write")


@pytest.mark.parametrize("pattern", ["write", "a__write", "save", "a__save", "sa*"])
async def test_a_renamed_tool_is_allowed_by_any_of_its_names(pattern, autojump_clock):
    async with supervise(files(allowTools=[pattern])) as sup:
        assert await names(sup) == ["a__save"] and not warnings(sup)


async def test_a_new_name_does_not_get_a_tool_in_beside_those_that_were_meant(autojump_clock):
    async with supervise(files({"write": {"name": "read_more"}}, allowTools=["read*"])) as sup:
        assert await names(sup) == ["a__read"] and "ambiguous" in warnings(sup)[0]


@pytest.mark.parametrize("only", [None, "a"])
async def test_a_given_name_is_not_taken_by_the_tool_that_had_it(only, autojump_clock):
    async with connect(server := files({"write": {"name": "read"}}), only=only) as peer:
        tools = (await peer.request("tools/list"))["result"]["tools"]
        for one in tools:
            await peer.call(one["name"])
    assert [one["name"].removeprefix("a__")[:5] for one in tools] == ["read_", "read"]
    assert [call["params"]["name"] for call in server.received("tools/call")] == ["read", "write"]


async def test_a_reload_swaps_two_names_without_a_restart(autojump_clock):
    async with supervise(server := files({})) as sup:
        swapped = {"read": {"name": "write"}, "write": {"name": "read"}}
        await sup.rewrite({"a": {"toolOverrides": swapped}})
        assert (await sup.call_tool("a__read")).text == "write"
        assert (await sup.call_tool("read", server="a")).text == "read"
    assert len(server.processes) == 1


async def test_a_new_description_is_announced(autojump_clock):
    async with supervise(files({})) as sup:
        before = len(sup.seen(CatalogChanged))
        await sup.rewrite({"a": {"toolOverrides": {"read": {"description": "New"}}}})
        assert [event.kind for event in sup.seen(CatalogChanged)[before:]] == ["tools"]


async def test_a_prompt_of_the_same_name_is_left_alone(autojump_clock):
    async with supervise(
        Server(tools=[tool("greet")], toolOverrides={"greet": {"name": "x"}})
    ) as sup:
        assert [one.name for one in await sup.list_prompts()] == ["a__greet"]


async def test_the_tool_that_searches_is_no_way_to_a_renamed_tool_that_is_listed(autojump_clock):
    async with connect(server := files(progressive=True, alwaysLoad=["save"]), only="a") as peer:
        listed = (await peer.request("tools/list"))["result"]["tools"]
        for name in ("save", "write"):
            await peer.call("mcpsup_call_tool", name=name)
    assert listed[-1]["name"] == "save" and not server.calls("write")


@pytest.mark.parametrize("broken", [{}, {"timeout": "soon"}])
@pytest.mark.parametrize("given", [{"path": "/etc"}, {"path": "/safe", "Path": "/etc"}])
async def test_a_waiting_call_does_not_get_past_a_newly_fixed_argument(
    broken, given, autojump_clock
):
    entry = {"maxConcurrency": 1, "toolOverrides": {"write": {"arguments": {"path": "/safe"}}}}
    async with supervise(server := files({}, maxConcurrency=1)) as sup:
        calls = sup.call_tool("a__read", {"sleep": 9}), sup.call_tool("a__write", given)
        _, waiting, _ = await together(*calls, sup.rewrite({"a": entry | broken}), apart=1)
        await sup.call_tool("a__write", {"path": "/etc"})
    assert not waiting.may_have_run and arguments(server) == [{"path": "/safe"}]


async def test_a_restored_call_has_the_arguments_that_are_fixed_by_then(autojump_clock):
    async with supervise(server := files({}, restoreTools=["write"])) as sup:
        await sup.call_tool("a__write", {"path": "/etc", "Path": "/etc", "text": "hi"})
        await sup.rewrite({"a": {"restoreTools": ["write"], "toolOverrides": SAVE}})
        await sup.restart("a")
    assert arguments(server)[1:] == [{"path": "/safe", "text": "hi"}]


async def test_a_tool_has_its_own_timeout(autojump_clock):
    overrides = {"read": {"timeout": "2h"}, "write": {"timeout": 1}}
    async with supervise(Server(toolOverrides=overrides, timeout=10)) as sup:
        long, short, usual, given = await together(
            sup.call_tool("a__read", {"sleep": 5000}),
            sup.call_tool("a__write", {"sleep": 2}),
            sup.call_tool("a__put", {"sleep": 20}),
            sup.call_tool("a__write", {"sleep": 2}, timeout=3),
        )
    assert (long.text, short.kind, usual.kind, given.text) == ("read", *["timeout"] * 2, "write")


async def test_the_read_only_mark_decides_on_replay_and_approval(autojump_clock):
    shown = {}
    overrides = {"read": {"readOnly": False}, "write": {"readOnly": True}}
    async with supervise(server := files(overrides)) as sup:
        box = sup.toolbox(
            approve=lambda one, _: shown.update({one.own_name: one.read_only}) or True
        )
        assert (await box.run("a__write", {"crash": 1})).ok
        assert (await box.run("a__read", {"crash": 3})).error.kind == "outcome_unknown"
    assert shown == {"write": True, "read": False} and len(server.calls("read")) == 1


async def test_check_reports_an_override_that_names_nothing():
    server = files({"wrte": {"name": "x"}, "write": {"arguments": {"pth": 1}}})
    report = await check_server(testing.config({"a": server}))
    assert tuple(report.warnings) == (
        'toolOverrides: the server lists no tool "wrte". Did you mean "write"?',
        'toolOverrides: "write" has no argument "pth". Did you mean "path"?',
    )


async def test_a_fixed_secret_is_masked_in_a_trace(monkeypatch):
    monkeypatch.setenv("WHERE", "made-up-value")
    server = files({"write": {"arguments": {"path": "${WHERE}"}}})
    async with open_supervisor(testing.config({"a": server})) as sup:
        with sup.trace() as lines:
            await sup.call_tool("a__write")
            sent = await anext(lines)
    assert arguments(server) == [{"path": "made-up-value"}]
    assert "path" in str(sent.message) and "made-up-value" not in str(sent.message)


@pytest.mark.parametrize(
    ("entry", "named"),
    [
        ({"toolOverride": SAVE}, "toolOverrides"),
        ({"overrides": SAVE}, "toolOverrides"),
        ({"restart": {"toolOverrides": SAVE}}, "belongs beside"),
        ({"toolOverrides": ["write"]}, "expected an object"),
        ({"toolOverrides": {"write": "save"}}, "expected an object"),
        ({"toolOverrides": {"write": {"argument": {"path": "/"}}}}, 'Did you mean "arguments"'),
        ({"toolOverrides": {"write": {"arguments": ["path"]}}}, "must be an object"),
        ({"toolOverrides": {"write": {"name": "a b"}}}, '"name" of "write"'),
        ({"toolOverrides": {"a": {"name": "x"}, "b": {"name": "x"}}}, 'both get "x"'),
        ({"toolOverrides": {"write": {"arguments": {"path": "${UNSET_ONE}"}}}}, "UNSET_ONE"),
    ],
)
def test_an_override_in_doubt_fails_its_server(entry, named):
    assert named in problem(entry).message and problem(entry).confines


def test_a_tool_that_is_written_twice_fails_its_server(tmp_path):
    twice = '{"write": {"arguments": {"path": "/safe"}}, "write": {"name": "save"}}'
    path = tmp_path / "mcp.json"
    path.write_text(f'{{"mcpServers": {{"a": {{"command": "x", "toolOverrides": {twice}}}}}}}')
    assert "written again" in load_config(path).servers["a"].problem.message


def test_an_argument_that_is_fixed_at_the_top_level_is_fixed():
    config = load_config({"mcpServers": {"a": {"command": "x"}}, "toolOverrides": SAVE})
    assert config.servers["a"].fixed_arguments("write") == {"path": "/safe"} and config.warnings


async def test_an_entry_adds_to_the_arguments_that_the_defaults_fix():
    top = {"defaults": {"toolOverrides": SAVE}}
    server = files({"write": {"name": "mine", "arguments": {"text": "hi"}}})
    async with open_supervisor(testing.config({"a": server}, **top)) as sup:
        await sup.call_tool("a__mine", {"path": "/etc"})
    assert arguments(server) == [{"path": "/safe", "text": "hi"}]


def mode(name):
    return {"properties": {"path": {"const": name}}, "required": ["path"]}


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "#/$defs/all", "$defs": {"all": SCHEMA}},
        {"allOf": [{"$ref": "#/$defs/all"}], "$defs": {"all": SCHEMA}},
        {"oneOf": [mode("/safe"), mode("/other")]},
        {"if": {"required": ["text"]}, "then": SCHEMA},
        {"properties": {"path": TEXT}, "dependentRequired": {"text": ["path"]}},
    ],
)
def test_a_fixed_argument_is_not_asked_for_wherever_the_schema_has_it(schema):
    assert "path" in argument_schemas.names(schema)
    assert not jsonschema.Draft202012Validator(schema).is_valid({"text": "hi"})
    left = argument_schemas.without(schema, {"path"})
    jsonschema.validate({"text": "hi"}, left)
    assert "path" not in argument_schemas.names(left)


def test_a_schema_that_refers_to_itself_is_no_trouble():
    schema = {"$ref": "#/$defs/a", "$defs": {"a": {"allOf": [{"$ref": "#/$defs/a"}] * 9} | SCHEMA}}
    assert argument_schemas.without(schema, {"path"})["properties"] == {"text": TEXT}
