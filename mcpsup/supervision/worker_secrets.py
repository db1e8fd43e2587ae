"""The values of `secrets` that one worker has, from its start to its end."""

from contextlib import AbstractAsyncContextManager

import trio

from mcpsup.config import placeholders, secret_places
from mcpsup.config.model import ServerConfig
from mcpsup.config.placeholders import Values
from mcpsup.transports.base import (
    Failure,
    FetchesSecrets,
    Launcher,
    LaunchFailed,
    Receiver,
    Transport,
)


class WorkerSecrets:
    """Fetches them, and puts them into what is launched and into the calls of the config."""

    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._fetching: trio.CancelScope | None = None
        self._is_stopped = False
        self._values: Values = {}

    async def fetch(self, config: ServerConfig) -> None:
        """Raises LaunchFailed."""
        assert isinstance(self._launcher, FetchesSecrets)
        with trio.CancelScope() as self._fetching:
            if not self._is_stopped:
                self._values = await self._launcher.fetch_secrets(config)
        if self._is_stopped:
            raise LaunchFailed(Failure(cause="it was stopped"))

    def stop(self) -> None:
        self._is_stopped = True
        if self._fetching is not None:
            self._fetching.cancel()

    def in_calls(self, config: ServerConfig) -> ServerConfig:
        return placeholders.with_calls_filled(config, self._values) if self._values else config

    def launch(
        self, config: ServerConfig, receiver: Receiver
    ) -> AbstractAsyncContextManager[Transport]:
        try:
            config = secret_places.filled(config, self._values) if self._values else config
        except ValueError as error:
            remedy = "Correct the secret's value, and restart the server."
            raise LaunchFailed(Failure(cause=str(error), remedy=remedy)) from None
        return self._launcher(config, receiver)
