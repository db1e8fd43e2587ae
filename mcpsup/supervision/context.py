"""The services that all actors share."""

from collections.abc import Callable, Collection

from msgspec import Struct

from mcpsup.catalog.resource_cache import ResourceCache
from mcpsup.observe.events import Event
from mcpsup.supervision.caller import Client
from mcpsup.supervision.deadlines import Deadlines
from mcpsup.supervision.detached import DetachedProcesses
from mcpsup.supervision.live_connections import LiveConnections
from mcpsup.supervision.send_rules import SendRules, ServerPolicy
from mcpsup.supervision.start_limiter import StartLimiter
from mcpsup.transports.base import Launcher


class Context(Struct, frozen=True):
    """What an actor and its workers use of the supervisor."""

    launch: Launcher
    emit: Callable[[Event], None]
    policy: ServerPolicy
    rules: SendRules
    cache: ResourceCache
    deadlines: Deadlines
    start_limiter: StartLimiter
    detached: DetachedProcesses
    connections: LiveConnections
    sole_client: Client | None  # the only one, if that is known from the start
    log_clients: Collection[Client]  # those that have set a log level, kept by the dispatcher
    # Those that are in front of one server, by its name. Routing keeps this.
    endpoint_clients: dict[str, dict[Client, None]]
