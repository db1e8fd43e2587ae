"""Reloading when the config's files change."""

from collections.abc import Callable

from mcpsup.config import watching
from mcpsup.config.discovery import reread
from mcpsup.config.model import Config
from mcpsup.errors import Closed, ConfigError
from mcpsup.supervision.gateway import Gateway
from mcpsup.transports.base import internal_failure

Reread = Callable[[Config], Config]


async def follow_files(gateway: Gateway, read: Reread = reread) -> None:
    if gateway.config.files:
        await watching.follow(
            lambda: gateway.config.files, lambda: try_reload(gateway, read), gateway.config.read_at
        )


async def try_reload(gateway: Gateway, read: Reread = reread) -> None:
    """For a reload that nobody waits for."""
    try:
        await gateway.reload(read(gateway.config), wait=False)
    except ConfigError as error:
        gateway.warn(None, f"the config was not reloaded, and what runs is unchanged: {error}")
    except Closed:
        pass
    except Exception as error:
        gateway.warn(None, f"a reload met {internal_failure(error).cause}")
