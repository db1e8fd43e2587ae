import pytest
import trio

from tests.support.memory import Server, answer, supervise
from tests.support.sessions import share

URI = "notes://a"


def reads(server):
    return len(server.received("resources/read"))


@pytest.mark.parametrize(
    ("settings", "kept"),
    [({"modern": True}, 60), ({"resourceTtl": 5}, 5), ({"modern": True, "resourceTtl": 5}, 60)],
)
async def test_a_read_is_kept_for_its_time(settings, kept, autojump_clock):
    async with supervise(server := Server(**settings)) as sup:
        for pause, expected in [(0, 1), (kept - 1, 1), (2, 2)]:
            await trio.sleep(pause)
            assert (await sup.read_resource(URI)).text == "data" and reads(server) == expected


@pytest.mark.parametrize("settings", [{}, {"resourceTtl": 60, "stateful": True}])
async def test_some_servers_are_asked_every_time(settings, autojump_clock):
    async with supervise(server := Server(**settings)) as sup:
        await sup.read_resource(URI)
        await sup.read_resource(URI)
    assert reads(server) == 2


@pytest.mark.parametrize("cause", ["update", "list", "restart", "refresh", "request", "fresh"])
async def test_what_may_have_changed_is_read_again(cause, autojump_clock):
    async with supervise(server := Server(resourceTtl=600)) as sup:
        await sup.read_resource(URI)
        match cause:
            case "update":
                server.process.write(method="notifications/resources/updated", params={"uri": URI})
            case "list":
                server.process.announce("resources")
            case "restart":
                server.process.exit()
            case "refresh":
                await sup.refresh()
            case "request":
                await sup.clear_cache(URI)
        await trio.sleep(1)
        await sup.read_resource(URI, fresh=cause == "fresh")
    assert reads(server) == 2


@pytest.mark.parametrize("limit", [{"maxEntries": 2}, {"maxSize": 120}])
async def test_the_least_recently_used_goes(limit, autojump_clock):
    async with supervise(server := Server(resourceTtl=600), resourceCache=limit) as sup:
        for name in "abacab":
            await sup.read_resource(f"notes://{name}")
    assert "".join(one["params"]["uri"][-1] for one in server.received("resources/read")) == "abcb"


@pytest.mark.parametrize(("scope", "expected"), [("private", 2), ("public", 1)])
async def test_only_a_public_result_is_shared(scope, expected, autojump_clock):
    result = {"contents": [{"uri": URI, "text": "x"}], "ttlMs": 9000, "cacheScope": scope}
    async with share(server := Server(modern=True, on={"resources/read": answer(result)})) as join:
        for peer in [await join(), await join()] * 2:
            assert "result" in await peer.request("resources/read", uri=URI)
    assert reads(server) == expected
