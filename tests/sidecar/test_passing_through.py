"""What mcpsup does not know crosses it, and each side learns who the other is."""

import pytest
import trio

from mcpsup import ServerError
from tests.support.memory import META, MODERN, Server, answer, asking, refuse, text, tool
from tests.support.sessions import LEGACY, connect, share

OWN = {"extensions": {"com.example/audit": {"level": 2}}, "experimental": {"x": {"on": True}}}
NEWS = "notifications/example/news"


def seen_by(server):
    """The identity and capabilities that came with its latest call."""
    if server.modern:
        meta = server.received("tools/call")[-1]["params"]["_meta"]
        return meta[META + "clientInfo"], meta[META + "clientCapabilities"]
    params = server.received("initialize")[-1]["params"]
    return params["clientInfo"], params["capabilities"]


async def echo(process, request):
    return {"echo": {key: one for key, one in request["params"].items() if key != "_meta"}}


async def tell(process, request):
    process.write(method=NEWS, params={"word": "hi"})
    await trio.sleep(1)
    return text("told")


@pytest.fixture(params=[LEGACY, MODERN])
def revision(request):
    return request.param


@pytest.mark.parametrize("only", ["a", None])
async def test_a_server_learns_who_its_only_client_is(modern, revision, only, autojump_clock):
    able = OWN | {"elicitation": {"form": {}}}
    async with connect(
        server := Server(modern=modern), revision, capabilities=able, only=only
    ) as peer:
        await peer.call("read" if only else "a__read")
        assert seen_by(server) == (peer.identity, able)


async def test_a_task_that_a_client_runs_is_for_the_server_that_asked_only(autojump_clock):
    async def ask(process, request):
        arguments = request["params"]["arguments"]
        response = await process.ask(arguments["method"], {"task": {}, "taskId": "t"})
        return text(response.get("result") or response["error"]["code"])

    async def asked(server, method, result):
        id = await peer.start("tools/call", name=f"{server}__read", arguments={"method": method})
        await peer.write(id=(await peer.expect(method=method))["id"], result=result)
        return (await peer.expect(id=id))["result"]

    servers, task = {name: Server(on={"tools/call": ask}) for name in "ab"}, {"taskId": "t"}
    async with connect(servers, capabilities={"tasks": {"list": {}}, "sampling": {}}) as peer:
        await asked("a", "sampling/createMessage", {"task": task})
        assert await asked("a", "tasks/get", task) == text(task)
        assert await peer.call("b__read", method="tasks/get") == text(-32602)
        assert await asked("a", "tasks/list", {"tasks": [task]}) == text({"tasks": [task]})
        assert await asked("b", "tasks/list", {"tasks": [task]}) == text({"tasks": []})
        await peer.write(method="notifications/tasks/status", params=task)
        await trio.sleep(1)
    assert [len(one.received("notifications/tasks/status")) for one in servers.values()] == [1, 0]


async def test_only_what_can_be_routed_is_offered(modern, revision, autojump_clock):
    server = Server(modern=modern)
    server.capabilities = {"tools": {"listChanged": True}, "custom": {"a": 1}} | OWN
    async with connect(server, revision, only="a") as peer:
        assert peer.greeting["capabilities"] == server.capabilities
    async with connect(server, revision) as peer:
        offered = peer.greeting["capabilities"]
        assert not {"custom", "experimental"} & offered.keys()
        assert all(name.startswith(META) for name in offered["extensions"])
        assert (await peer.request("example/echo"))["error"]["code"] == -32601
    assert not server.received("example/echo")


async def test_an_unknown_request_crosses_unchanged(modern, revision, autojump_clock):
    params = {"arguments": [], "task": 1, "requestState": "x", "name": [1.5]}
    server = Server(modern=modern, on={"example/echo": echo, "example/no": refuse(7, "no", [1])})
    async with connect(server, revision, only="a") as peer:
        assert (await peer.request("example/echo", **params))["result"]["echo"] == params
        error = (await peer.request("example/no"))["error"]
        assert error == {"code": 7, "message": "no", "data": [1]}
    assert "progressToken" not in server.received("example/echo")[0]["params"].get("_meta", {})


async def test_an_unknown_request_is_never_sent_twice(modern, autojump_clock):
    async def die(process, request):
        process.exit()

    async with connect(server := Server(modern=modern, on={"example/get": die}), only="a") as peer:
        assert (await peer.request("example/get"))["error"]["data"]["kind"] == "outcome_unknown"
        assert len(server.received("example/get")) == 1


async def test_no_spelling_of_a_call_gets_past_a_deny_list(autojump_clock):
    async with connect(server := Server(denyTools=["write"]), only="a") as peer:
        for method in ("tools/call", "Tools/Call", "tools/call ", "tools_call", "tools/call\0"):
            await peer.write(method=method, params={"name": "write"})
            assert "error" in await peer.request(method, name="write")
        assert "error" in await peer.request("tools/call", name="WRITE")
        for key in ("Name", "NAME"):  # which Go's parser takes for `name`, and the last one wins
            assert "error" in await peer.request("tools/call", name="read", **{key: "write"})
    assert not [one for one in server.journal if "call" in one.get("method", "").lower()]


async def test_a_tool_that_is_not_listed_gets_its_servers_own_answer(autojump_clock):
    async with connect(Server(), only="a") as peer:
        assert await peer.call("hidden") == text("hidden")


@pytest.mark.parametrize("only", ["a", None])
async def test_an_unknown_notification_reaches_the_only_client(
    modern, revision, only, autojump_clock
):
    async with connect(Server(modern=modern, on={"tools/call": tell}), revision, only=only) as peer:
        await peer.call("read" if only else "a__read")
        assert peer.notifications("example/news") == [{"word": "hi"}]


async def test_a_clients_notification_waits_for_a_restarting_server(revision, autojump_clock):
    async with connect(server := Server(), revision, only="a") as peer:
        await peer.call("read")
        server.kill()
        await trio.sleep(1e-6)
        await peer.write(method=NEWS, params={"word": "hi"})
        await peer.call("read")
    assert [(one["pid"], one["params"]) for one in server.received(NEWS)] == [(2, {"word": "hi"})]


async def test_what_a_server_says_before_the_clients_handshake_ends_is_kept(autojump_clock):
    async def greet(process, request):
        process.write(method="notifications/message", params={"level": "info", "data": "up"})
        await trio.sleep(1)
        return await process.usual(request)

    async with connect(Server(on={"initialize": greet}), only="a") as peer:
        assert peer.notifications("message") == [{"level": "info", "data": "up"}]


async def test_a_shared_servers_unknown_notification_crosses_no_client(autojump_clock):
    async with share(server := Server(on={"tools/call": tell}), only="a") as join:
        one, other = await join(), await join()
        server.process.write(method=NEWS, params={"to": "all"})
        await trio.sleep(1)
        await one.call("read")
        assert one.notifications("example/news") == [{"to": "all"}, {"word": "hi"}]
        assert other.notifications("example/news") == [{"to": "all"}]


async def test_a_servers_unknown_request_is_answered_by_the_host(autojump_clock):
    async with connect(Server(on=asking("example/where")), only="a") as peer:
        id = await peer.start("tools/call", name="read")
        await peer.write(id=(await peer.expect(method="example/where"))["id"], result={"at": 1})
        assert (await peer.expect(id=id))["result"] == text({"at": 1})


async def test_an_unknown_type_of_result_is_for_modern_clients(revision, autojump_clock):
    odd = {"resultType": "com.example/stream", "handle": 5}
    async with connect(Server(modern=True, on={"tools/call": answer(odd)}), revision) as peer:
        result = await peer.call("a__read")
    if revision == MODERN:
        assert result.keys() - {"_meta"} == odd.keys() and odd.items() <= result.items()
    else:
        assert result["_meta"]["mcpsup/failure"]["kind"] == "bad_reply"


async def test_a_legacy_client_gets_a_modern_servers_logs_without_asking(autojump_clock):
    async def log(process, request):
        if META + "logLevel" in request["params"]["_meta"]:
            process.write(method="notifications/message", params={"level": "info", "data": "x"})
        await trio.sleep(1)
        return text("logged")

    async with share(Server(modern=True, on={"tools/call": log}), only="a") as join:
        await (peer := await join()).call("read")
        assert peer.notifications("message") == [{"level": "info", "data": "x"}]


async def test_progress_only_rises_across_the_rounds_of_a_call(autojump_clock):
    async def count(process, request):
        params = request["params"]
        for step in range(3 if "requestState" in params else 2):
            report = {"progressToken": params["_meta"]["progressToken"], "progress": step}
            process.write(method="notifications/progress", params=report)
        again = {"resultType": "input_required", "requestState": "x"}
        return text("done") if "requestState" in params else again

    async with connect(Server(modern=True, on={"tools/call": count})) as peer:
        await peer.request("tools/call", name="a__read", _meta={"progressToken": "t"})
        assert [one["progress"] for one in peer.notifications("progress")] == [0, 1, 2]


async def test_a_header_mismatch_is_tried_once_more_after_a_new_listing(autojump_clock):
    async with connect(server := Server(modern=True, on={"tools/call": refuse(-32020)})) as peer:
        assert (await peer.request("tools/call", name="a__write"))["error"]["code"] == -32020
    methods = [one["method"] for one in server.journal if one["method"].startswith("tools/")]
    assert methods[-3:] == ["tools/call", "tools/list", "tools/call"]


async def test_a_shared_servers_tools_for_pages_are_not_listed_to_a_host_without(autojump_clock):
    tools = [tool("read"), tool("refresh") | {"_meta": {"ui": {"visibility": ["app"]}}}]
    async with share(server := Server(tools=tools)) as join:
        listed = (await (await join()).request("tools/list"))["result"]["tools"]
        assert [one["name"] for one in listed] == ["a__read"]
        assert META + "ui" in seen_by(server)[1]["extensions"]


async def test_an_extensions_listen_reaches_the_server_and_outlasts_a_restart(autojump_clock):
    wanted = {"toolsListChanged": True, "com.example/news": {"topic": "a"}}
    async with connect(server := Server(modern=True), MODERN, only="a") as peer:
        id = await peer.start("subscriptions/listen", notifications=wanted)
        for _ in range(2):
            await trio.sleep(5)
            [at] = [at for at, one in server.process.listeners.items() if "com.example/news" in one]
            server.process.write(method=NEWS, params={"_meta": {META + "subscriptionId": at}})
            server.kill()
        meta = {"_meta": {META + "subscriptionId": id}}
        assert peer.notifications("subscriptions/acknowledged") == [
            {"notifications": wanted} | meta
        ]
        assert peer.notifications("example/news") == [meta, meta]
        await trio.sleep(5)
        await peer.write(method="notifications/cancelled", params={"requestId": id})
        await trio.sleep(1)
        assert not [one for one in server.process.listeners.values() if "com.example/news" in one]


@pytest.mark.parametrize("only", ["a", None])
async def test_only_one_servers_client_hears_of_a_change_that_is_none(modern, only, autojump_clock):
    async with connect(server := Server(modern=modern), only=only) as peer:
        await peer.request("tools/list")
        peer.heard.clear()
        server.process.announce()
        await trio.sleep(5)
        assert len(peer.notifications("tools/list_changed")) == bool(only)


async def test_a_listen_that_the_server_has_not_agreed_to_lets_it_go_idle(modern, autojump_clock):
    async def listen(process, request):
        if "com.example/news" in request["params"]["notifications"]:
            raise ServerError(-32602, "unknown filter")
        return await process.usual(request)

    server = Server(modern=modern, idleStop=10, on={"subscriptions/listen": listen})
    async with connect(server, MODERN, only="a") as peer:
        await peer.start("subscriptions/listen", notifications={"com.example/news": True})
        await trio.sleep(60)
        assert peer.notifications("subscriptions/acknowledged") and not server.alive
