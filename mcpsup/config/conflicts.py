"""Keys that cannot work together, each refused with its reason."""

from typing import Final

from mcpsup.config.files import KeyPath
from mcpsup.config.keys import BadValue
from mcpsup.config.model import ServerConfig

MAX_REPLICAS: Final = 64


def check(path: KeyPath, config: ServerConfig) -> None:
    """Raise BadValue for the first conflict. Either key may have come from `defaults`."""
    if config.replicas > MAX_REPLICAS:
        raise BadValue((*path, "replicas"), f"a server can have {MAX_REPLICAS} replicas at most.")
    if config.replicas > 1 and config.stateful:
        raise BadValue(
            path,
            '"replicas" would spread a client\'s calls over several processes, and "stateful" '
            "keeps them on one. Keep one of them.",
        )
    second_processes = (
        (config.replicas > 1, "replicas", "1"),
        (config.standby, "standby", "false"),
        (config.restart.overlap, "restart.overlap", "false"),
    )
    for is_set, key, off in second_processes:
        if is_set and config.is_local_http:
            raise BadValue(
                path,
                f'"{key}" needs a second process, and only one can listen on the port of "url". '
                f"Set it to {off} for this server.",
            )
