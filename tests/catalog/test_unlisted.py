"""Finding the server of a URI that no list has."""

import pytest
import trio

from mcpsup.observe.streams import Broadcast
from mcpsup.routing.resolver import Resolver
from mcpsup.supervision.caller import Client
from mcpsup.supervision.request import CallRequest
from mcpsup.supervision.send_rules import ServerPolicy
from tests.support.memory import Server, open_memory_gateway, supervise
from tests.support.work import steps


@pytest.mark.parametrize("others_have_resources", [True, False])
async def test_its_cost_does_not_grow_with_the_servers(others_have_resources, autojump_clock):
    async def cost(size):
        servers = {f"s{number}": Server() for number in range(size)}
        servers["s0"].resources = [{"uri": "x://listed", "name": "n"}]
        for server in [] if others_have_resources else list(servers.values())[1:]:
            del server.capabilities["resources"]
        async with open_memory_gateway(servers, None, Broadcast()) as gateway:
            await gateway.waits.started()
            resolver = Resolver(gateway.servers, ServerPolicy())
            request = CallRequest(Client(), "resources/read", {"uri": "x://unlisted"})

            def route():
                assert not resolver.find(request) and not resolver.pending_routes(request)
                assert resolver.last_resort(request).server == "s0"

            route()
            return steps(route)

    assert await cost(40) < 1.2 * await cost(20)


async def test_it_waits_for_a_list_whose_change_has_been_announced(autojump_clock):
    a, b = Server(), Server()
    a.resources = [{"uri": "x://a", "name": "n"}]
    async with supervise({"a": a, "b": b}) as sup:
        for uri in ("x://1", "x://2"):  # the second listing is held back for a moment
            b.resources = [{"uri": uri, "name": "n"}]
            b.process.write(method="notifications/resources/list_changed")
            await trio.sleep(0.01)
            await sup.read_resource(uri)
    assert len(b.received("resources/read")) == 2
