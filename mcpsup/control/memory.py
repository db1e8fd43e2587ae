"""The memory that servers use, for `status` and the console."""

from mcpsup.routing.gateway import Gateway


async def by_server(gateway: Gateway) -> dict[str, int]:
    """The bytes of all the processes of each, counted as for `maxMemory`."""
    transports = {name: actor.local_transports for name, actor in gateway.servers.actors.items()}
    return {name: sum([await one.memory() for one in some]) for name, some in transports.items()}
