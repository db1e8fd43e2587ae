import pytest
import trio

from mcpsup import ServerError
from tests.support.memory import MODERN, Server, answer, ignore, refuse, supervise
from tests.support.sessions import LEGACY, connect


def openings(server):
    wanted = ("initialize", "server/discover")
    return [(one["pid"], one["method"]) for one in server.journal if one.get("method") in wanted]


async def revision_of(server, client=MODERN):
    async with connect(server, client) as peer:
        assert (await peer.call("a__read"))["content"][0]["text"] == "read"
        status = peer.gateway.servers.status()["a"]
        assert (status.restarts, status.last_failure) == (0, None)
        return status.revision


@pytest.mark.parametrize(
    "reaction",
    [
        refuse(-32601),
        refuse(-32602),
        ignore,
        answer({}),
        answer({"supportedVersions": ["2025-11-25"]}),
    ],
)
async def test_a_legacy_server_is_found_whatever_it_makes_of_the_probe(reaction, autojump_clock):
    assert await revision_of(Server(on={"server/discover": reaction})) == "2025-11-25"
    assert trio.current_time() < 1


async def test_a_slow_modern_server_is_not_sent_initialize(autojump_clock):
    server = Server(modern=True)
    server.start_delay = 5
    assert await revision_of(server) == MODERN
    assert openings(server) == [(1, "server/discover")]


async def test_a_late_answer_to_the_probe_still_counts(autojump_clock):
    async def late(process, request):
        await trio.sleep(3)
        return await process.usual(request)

    server = Server(modern=True, on={"server/discover": late})
    assert await revision_of(server) == MODERN and server.received("initialize")


async def test_a_server_that_exits_on_the_probe_is_started_again_without_counting_a_crash(
    autojump_clock,
):
    async def die(process, request):
        process.exit()

    server = Server(on={"server/discover": die}, restart="never")
    assert await revision_of(server) == "2025-11-25"
    assert openings(server) == [(1, "server/discover"), (2, "initialize")]


async def test_the_era_is_remembered_and_detected_again_when_it_stops_working(autojump_clock):
    server = Server()
    async with supervise(server) as sup:
        await sup.restart("a")
        server.modern = True
        await sup.restart("a")
        await sup.restart("a")
        assert sup.status()["a"].revision == MODERN
    assert openings(server)[1:] == [
        (2, "initialize"),
        (3, "initialize"),
        (3, "server/discover"),
        (4, "server/discover"),
    ]


@pytest.mark.parametrize(
    ("protocol", "method"), [("legacy", "initialize"), ("modern", "server/discover")]
)
async def test_a_stated_protocol_skips_detection(modern, protocol, method, autojump_clock):
    server = Server(modern=modern, protocol=protocol, restart="never")
    async with supervise(server) as sup:
        status = sup.status()["a"]
    assert openings(server) == [(1, method)]
    if modern == (protocol == "modern"):
        assert status.state == "ready"
    else:
        assert "refused the handshake" in status.last_failure.cause


@pytest.mark.parametrize("data", [{"supported": ["2024-11-05"]}, None])
@pytest.mark.parametrize("client", [LEGACY, MODERN])
async def test_a_server_that_insists_on_an_older_revision_gets_it(data, client, autojump_clock):
    async def picky(process, request):
        if request["params"]["protocolVersion"] != "2024-11-05":
            raise ServerError(-32602, "Unsupported", data)
        return await process.usual(request)

    assert await revision_of(Server(on={"initialize": picky}), client) == "2024-11-05"


@pytest.mark.parametrize("refusal", [refuse(-32602), refuse(-32601), refuse(-32022)])
async def test_a_modern_server_is_found_for_a_legacy_client(refusal, autojump_clock):
    assert await revision_of(Server(modern=True, on={"initialize": refusal}), LEGACY) == MODERN


@pytest.mark.parametrize("client", ["2024-11-05", "2025-06-18", LEGACY])
async def test_a_server_is_asked_for_its_only_clients_revision(client, autojump_clock):
    assert await revision_of(server := Server(), client) == client
    assert openings(server) == [(1, "initialize")]


@pytest.mark.parametrize("client", [LEGACY, MODERN])
async def test_a_stated_revision_is_asked_for(client, autojump_clock):
    assert await revision_of(server := Server(protocol="2025-03-26"), client) == "2025-03-26"
    assert openings(server) == [(1, "initialize")]


async def test_a_modern_server_that_exits_on_initialize_is_found_in_the_end(autojump_clock):
    async def die(process, request):
        process.exit()

    async with supervise(Server(modern=True, on={"initialize": die})) as sup:
        assert (await sup.call_tool("a__read")).text == "read"
