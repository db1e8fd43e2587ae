"""Starting a config's servers once, to compare what they tell hosts with the lock files."""

from collections.abc import Collection
from pathlib import Path
from typing import Final

import attrs
from msgspec import Struct

from mcpsup.config.model import Config
from mcpsup.library.server_check import without_restarts
from mcpsup.observe.states import State
from mcpsup.observe.streams import Broadcast
from mcpsup.protocol.revisions import Era
from mcpsup.routing.gateway import Gateway, open_gateway
from mcpsup.supervision.lock import review
from mcpsup.supervision.lock.changes import LockChange
from mcpsup.supervision.lock.locks import Locks

_ERAS: Final[tuple[Era, ...]] = ("legacy", "modern")


class Survey(Struct, frozen=True):
    """The servers have ended, so nothing in this can change while the user reads it."""

    changes: list[LockChange]
    missing: list[Path]  # the lock files that have yet to be written
    failed: dict[str, str]  # why, by server; these keep their pins
    off: list[str]  # and so do these
    locks: Locks


async def survey(config: Config, servers: Collection[str] = ()) -> Survey:
    """Of these servers, or all. Raises ConfigError if a lock file is unusable.

    They are started as for any number of clients: with every capability, since some list more
    tools then, and in both eras if they speak both.
    """
    chosen = {
        name: attrs.evolve(one, start="eager", idle_stop=None, stateful=False)
        for name, one in config.servers.items()
        if not servers or name in servers
    }
    patience = max((one.connect_timeout for one in chosen.values()), default=0)
    once = attrs.evolve(
        config,
        servers=chosen,
        saved_catalog=False,
        audit_log=None,
        roots=config.roots or (),
        startup_wait=patience,
    )
    async with open_gateway(without_restarts(once), None, Broadcast()) as gateway:
        review.check_usable(gateway.servers.locks)
        await gateway.waits.settled()
        for era in _ERAS:
            await gateway.waits.opened_for(era, None, with_lists=True)
        await gateway.waits.settled()
        await gateway.lists.refresh()  # many add tools just after their first listing
        return _of(gateway, is_whole=not servers)


def _of(gateway: Gateway, *, is_whole: bool) -> Survey:
    table, locks = gateway.servers, gateway.servers.locks
    off = [name for name, one in table.configs.items() if one.is_off]
    ready = [name for name, actor in table.actors.items() if actor.state is State.READY]
    changes = [change for name in ready for change in review.of_server(table, name)]
    wanted = dict.fromkeys(map(locks.path_of, ready) if table.actors else locks.paths[-1:])
    return Survey(
        changes=changes + (review.of_departed(table) if is_whole else []),
        missing=[path for path in wanted if path and locks.file(path) is None],
        failed={
            name: str(actor.last_failure or actor.why_not_ready())
            for name, actor in table.actors.items()
            if actor.state is not State.READY and not table.configs[name].is_off
        },
        off=off,
        locks=locks,
    )
