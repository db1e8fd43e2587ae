"""During an outage, the proxy's port refuses connections on every system."""

import psutil
import pytest
import trio

from mcpsup.chaos.network import FaultyProxy
from mcpsup.config.model import ServerConfig


@pytest.mark.usefixtures("bench")
async def test_a_connection_holds_the_port_since_macos_does_not_refuse_at_a_bound_one(
    nursery, mock_clock
):
    def states():
        sockets = psutil.Process().net_connections("tcp")
        return [one.status for one in sockets if one.laddr.port == port]

    proxy = FaultyProxy(ServerConfig(name="a", url="http://127.0.0.1:1/mcp"))
    await nursery.start(proxy.run)
    port = int(proxy.url.rpartition(":")[2])
    for _ in range(2):
        await proxy.inject("kill", 5)
        await trio.testing.wait_all_tasks_blocked()
        assert states() == [psutil.CONN_ESTABLISHED]
        with pytest.raises(ConnectionRefusedError), trio.socket.socket() as client:
            await client.connect(("127.0.0.1", port))
        mock_clock.jump(5)
        await trio.testing.wait_all_tasks_blocked()
        assert states() == [psutil.CONN_LISTEN]
