"""Raw requests, lenient arguments, and adding one server from several tasks."""

import pytest

import mcpsup
from mcpsup import open_supervisor, testing
from tests.support.memory import Server, answer, outcome, supervise, together

ENTRY = {"command": "in-memory"}


async def test_a_servers_own_method_is_sent_as_it_is(modern, autojump_clock):
    server = Server(modern=modern, on={"acme/reindex": answer({"count": 3})})
    async with supervise(server) as sup:
        params = {"full": True, "_meta": {"a": 1}}
        result = await sup.request("acme/reindex", params, server="a", meta={"b": 2})
        assert result["count"] == 3 and params == {"full": True, "_meta": {"a": 1}}
        assert isinstance(await outcome(sup.request("acme/no", server="a")), mcpsup.ServerError)
        assert isinstance(await outcome(sup.request("acme/no", server="b")), mcpsup.NotFound)
    [sent] = [one["params"] for one in server.received("acme/reindex")]
    assert (sent["full"], sent["_meta"]["a"], sent["_meta"]["b"]) == (True, 1, 2)


async def test_a_raw_request_is_never_replayed(modern, autojump_clock):
    async def crash(process, request):
        process.exit()

    server = Server(modern=modern, on={"acme/get": crash}, replay="idempotent", replayTools=["*"])
    async with supervise(server) as sup:
        failure = await outcome(sup.request("acme/get", server="a"))
        await sup.wait_ready("a")
    assert (failure.kind, failure.may_have_run) == ("outcome_unknown", True)
    assert len(server.received("acme/get")) == 1


@pytest.mark.parametrize(
    "method",
    ["tools/call", "Tools_Call", " tools/call", "tools/list", "initialize", "notifications/x", ""],
)
async def test_a_raw_request_is_no_way_around_the_filters(method, autojump_clock):
    server = Server(denyTools=["write"])
    async with supervise(server) as sup:
        before = len(server.journal)
        with pytest.raises(ValueError, match=r"method|notification"):
            await sup.request(method, {"name": "write"}, server="a")
        assert len(server.journal) == before


async def test_a_prompts_arguments_are_sent_as_text(autojump_clock):
    server, given = Server(), {"n": 3, "x": 1.5, "on": True, "name": "a", "none": None}
    async with supervise(server) as sup:
        await sup.get_prompt("a__greet", given)
        await sup.complete("name", prompt="a__greet", context=given)
        with pytest.raises(TypeError, match="JSON"):
            await sup.get_prompt("a__greet", {"n": float("nan")})
    texts = {"n": "3", "x": "1.5", "on": "true", "name": "a"}
    assert server.received("prompts/get")[0]["params"]["arguments"] == texts
    assert server.received("completion/complete")[0]["params"]["context"]["arguments"] == texts


async def test_roots_may_be_dicts(tmp_path, autojump_clock):
    server, root = Server(), {"uri": "file:///srv/app", "name": "App"}
    async with open_supervisor(testing.config({"a": server})) as sup:
        await sup.set_roots([root, {"uri": tmp_path, "name": None}, "x://y"])
        for bad in ([{"name": "App"}], [{"uri": "x://y", "name": 1}], [3], root, tmp_path):
            with pytest.raises(TypeError, match="root"):
                await sup.set_roots(bad)
        told = (await server.process.ask("roots/list"))["result"]["roots"]
    assert told == [root, {"uri": tmp_path.as_uri(), "name": tmp_path.name}, {"uri": "x://y"}]


@pytest.mark.parametrize("apart", [0, 1])
async def test_two_tasks_that_add_one_server_both_wait_for_its_one_start(apart, autojump_clock):
    async def add():
        await sup.add_server("b", ENTRY)
        return sup.status()["b"].state

    servers = {"a": Server()}
    async with supervise(servers) as sup:
        servers["b"] = Server()
        servers["b"].start_delay = 3
        other = sup.add_server("b", ENTRY | {"args": ["another user's"]}, exist_ok=True)
        first, second, third = await together(add(), add(), other, apart=apart)
        assert first == second == "ready" and "another entry" in str(third)
        assert "exist_ok" in str(await outcome(add()))
        await sup.add_server("b", ENTRY, exist_ok=True)
    assert len(servers["b"].processes) == 1


async def test_a_name_collision_can_be_an_error_on_opening(autojump_clock):
    servers = {"a": Server(prefix="x"), "b": Server(prefix="x")}
    with pytest.raises(mcpsup.ConfigError, match="x__read"):
        async with open_supervisor(testing.config(servers, nameCollisions="error")):
            pass
    assert [one.alive for one in servers.values()] == [[], []]


async def test_a_server_whose_names_collide_is_then_not_added(autojump_clock):
    servers = {"a": Server()}
    async with supervise(servers, nameCollisions="error") as sup:
        servers["b"] = Server()
        errors = await together(*(sup.add_server("b", ENTRY | {"prefix": "a"}) for _ in range(2)))
        assert [type(one) for one in errors] == [mcpsup.ConfigError] * 2
        assert list(sup.status()) == ["a"] and (await sup.call_tool("a__read")).text == "read"


IMAGE = {"type": "image", "data": "aGk=", "mimeType": "image/png"}


async def returned(value):
    server = testing.Server()

    @server.tool
    def give():
        return value

    async with open_supervisor(testing.config({"a": server})) as sup:
        return await sup.call_tool("a__give")


async def test_a_test_servers_tool_may_return_a_whole_result(autojump_clock):
    whole = {"content": [IMAGE], "structuredContent": {"n": 1}, "isError": True}
    result = await returned(whole)
    assert result.raw == whole == (await returned(result)).raw
    assert (await returned({"structuredContent": {"n": 1}})).structured == {"n": 1}


@pytest.mark.parametrize(
    "data", [{}, {"content": "hi"}, {"content": ["a"]}, {"role": "user", "content": [IMAGE]}]
)
async def test_data_that_only_resembles_a_result_is_text(data, autojump_clock):
    [block] = (await returned(data)).content
    assert block["type"] == "text" and block["text"].startswith("{")
