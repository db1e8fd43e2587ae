"""When two configs are the same: for control, in a loop, and for sharing a daemon."""

import os
from pathlib import Path
from typing import Final

from mcpsup.config.model import Config
from mcpsup.control import sockets
from mcpsup.errors import ConfigError
from mcpsup.transports.local import environment
from mcpsup.version import __version__

# All that crosses the socket: whether a client had a daemon before, and the end of it all.
FIRST, AGAIN, SHUTDOWN = b"f", b"a", b"s"

# These differ from window to window, and mean nothing to a server.
_VOLATILE: Final = ("TERM", "COLORTERM", "NO_COLOR", "_", "SHLVL", "PWD", "OLDPWD")


def key_of(config: Config) -> str:
    if place := config.project_dir or config.path:
        return sockets.key_of(place)
    launches = [(one.command, one.args, one.url) for one in config.servers.values()]
    return sockets.digest(ascii(launches).encode())


def refuse_loop(config: Config) -> None:
    if key_of(config) in os.environ.get(environment.INSIDE, "").split():
        raise ConfigError(
            "this mcpsup was started by one with the same config, which would never end. "
            "Remove the entry that runs mcpsup from that config."
        )


def share_key(config: Config) -> str:
    """The same only for the same config, in the same folder, with the same environment for it."""
    names = {*config.variables, *filter(environment.passes_by_default, os.environ)}
    for server in config.servers.values():
        names |= set(server.variables)
        if server.command and server.inherit_env:
            names |= set(os.environ if server.inherit_env is True else server.inherit_env)
    ours = (environment.MARKER_PREFIX, environment.INSIDE)
    values = [
        (name, os.environ[name])
        for name in sorted(names)
        if name in os.environ and name not in _VOLATILE and not name.startswith(ours)
    ]
    facts = [__version__, key_of(config), config.dialect, str(Path.cwd()), values]
    return sockets.digest(ascii(facts).encode(), 24)


def address(key: str) -> Path:
    return sockets.make_folder() / f"{key}.shared"
