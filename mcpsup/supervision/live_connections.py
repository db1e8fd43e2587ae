"""The connections that exist now, so that a trace can tap them."""

import itertools
from collections.abc import Callable

from msgspec import Struct

from mcpsup.client.connection import Connection
from mcpsup.config.model import ServerConfig
from mcpsup.supervision.setup.setup_secrets import SetupSecrets


class LiveConnection(Struct, frozen=True):
    """One worker's connection, with what decides the secrets in its messages."""

    number: int  # unique within one supervisor
    connection: Connection
    config: Callable[[], ServerConfig]
    setup_secrets: SetupSecrets


class LiveConnections:
    """Each worker enters its connection here, before that sends anything."""

    def __init__(self) -> None:
        self.numbers = itertools.count(1)
        self.all: dict[Connection, LiveConnection] = {}
        self.on_new: Callable[[LiveConnection], None] | None = None

    def add(
        self, connection: Connection, config: Callable[[], ServerConfig], secrets: SetupSecrets
    ) -> None:
        self.all[connection] = live = LiveConnection(
            next(self.numbers), connection, config, secrets
        )
        if self.on_new is not None:
            self.on_new(live)

    def remove(self, connection: Connection) -> None:
        del self.all[connection]
