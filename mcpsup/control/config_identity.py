"""When two configs are the same: for control, in a loop, and for sharing a daemon."""

import os
from typing import Final

from mcpsup.config.model import Config
from mcpsup.control import sockets
from mcpsup.errors import ConfigError
from mcpsup.platform.variables import normal_name
from mcpsup.protocol.codec import Json
from mcpsup.routing.gateway import Gateway
from mcpsup.transports.local import environment
from mcpsup.version import __version__

# A client sends one of these with the ends of its pipes, to say if it had a daemon before, and
# then a line of JSON with its `environment`, its `folder` and the names in its `only`.
FIRST, AGAIN = b"f", b"a"
# A daemon closes the socket, or sends the first of these, and perhaps later the second.
WELCOME, SHUTDOWN = b"w", b"s"
# In place of an answer: the daemon has not run the request with this `id`, so the next one can.
RETURNED: Final = "mcpsup/returned"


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


def group_of(config: Config) -> str:
    """The start of the name of every daemon's socket for this config."""
    facts = [__version__, key_of(config), config.dialect]
    return sockets.digest(ascii(facts).encode(), 16)


def mismatch(gateway: Gateway, request: Json) -> str | None:
    """Why this instance cannot stand in for one that the command line would start itself.

    The request has the caller's `folder` and `environment`, and the `tool` that it will call.
    `lacks_variables` says that the caller could not start that tool's server.
    """
    config, tool, theirs = gateway.servers.config, request["tool"], request["environment"]
    owners = gateway.catalog.possible_owners(tool) if tool else []
    if config.is_selection and not owners:
        return "has only some of the servers"
    if tool is None:  # a listing does nothing anywhere
        return None
    if os.path.realpath(gateway.servers.folder) != request["folder"]:
        return f"works in {gateway.servers.folder}"
    if any(gateway.servers.actor(name).follows_clients_roots for name in owners):
        return "works in its host's roots"
    written = config.variables.union(*map(environment.named, config.servers.values()))
    names = set(map(normal_name, written))
    compared = names & theirs.keys() if request["lacks_variables"] else names
    differing = sorted(name for name in compared if theirs.get(name) != os.getenv(name))
    return f"has another {differing[0]}" if differing else None
