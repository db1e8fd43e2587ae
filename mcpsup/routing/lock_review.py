"""Comparing a supervisor's servers with its lock files, and accepting the differences."""

from collections.abc import Iterable

from mcpsup.routing.gateway import Gateway
from mcpsup.supervision.lock import review
from mcpsup.supervision.lock.changes import LockChange


async def changes(gateway: Gateway, server: str | None = None) -> list[LockChange]:
    """As the servers have last listed their tools. It sends nothing to them."""
    await gateway.commands.read_locks()
    table = gateway.servers
    return [one for actor in table.select(server) for one in review.of_server(table, actor.name)]


async def fresh_changes(gateway: Gateway, server: str | None = None) -> list[LockChange]:
    """As `changes`, after the starts and listings that are under way."""
    await gateway.waits.settled(server)
    for actor in gateway.servers.select(server):
        await gateway.lists.catch_up(actor.name)
    return await changes(gateway, server)


async def accept(gateway: Gateway, accepted: Iterable[LockChange]) -> None:
    """Returns when the catalog has what was accepted."""
    gateway.servers.check_open()
    try:
        await review.accept(accepted, gateway.servers.locks)
    finally:  # one file of two may have been written
        await gateway.commands.read_locks()
