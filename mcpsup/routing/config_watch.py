"""Reloading when the config's files, or its lock files, change."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Final

import trio

from mcpsup.config import file_watcher
from mcpsup.config.discovery import reread
from mcpsup.config.model import Config
from mcpsup.errors import Closed, ConfigError
from mcpsup.routing.gateway import Gateway
from mcpsup.transports.base import internal_failure

Reread = Callable[[Config], Config]

_HEAD_START: Final = 0.3  # for the servers and the host, before watchdog is imported


async def follow_files(gateway: Gateway, read: Reread = reread) -> None:
    """Any reload, also a switch of project, may bring other files."""
    files, begin = None, trio.current_time() + _HEAD_START

    def wanted() -> tuple[Path, ...]:
        return gateway.servers.config.files + gateway.servers.locks.paths

    def has_others() -> bool:
        return wanted() != files

    while True:
        async with trio.open_nursery() as nursery:
            if files := wanted():
                reload = partial(try_reload, gateway, read)
                nursery.start_soon(
                    file_watcher.follow, files, reload, gateway.servers.config.read_at, begin
                )
            await gateway.waits.until(has_others)
            nursery.cancel_scope.cancel()


async def try_reload(gateway: Gateway, read: Reread = reread) -> None:
    """For a reload that nobody waits for."""
    try:
        await gateway.commands.reload(lambda config: (read(config), None), wait=False)
    except ConfigError as error:
        gateway.warn(None, f"the config was not reloaded, and what runs is unchanged: {error}")
    except Closed:
        pass
    except Exception as error:
        gateway.warn(None, f"a reload met {internal_failure(error).cause}")
