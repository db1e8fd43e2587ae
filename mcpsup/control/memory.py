"""The memory that servers use, for `status` and the console."""

from mcpsup.routing.gateway import Gateway
from mcpsup.transports.local.containers import container_command


async def by_server(gateway: Gateway) -> dict[str, int]:
    """The bytes of all the processes of each, counted as for `maxMemory`.

    A container has 0, since only its client could be measured.
    """
    servers = gateway.servers
    transports = {
        name: [] if container_command(servers.configs[name]) else actor.local_transports
        for name, actor in servers.actors.items()
    }
    return {name: sum([await one.memory() for one in some]) for name, some in transports.items()}
