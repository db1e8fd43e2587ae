"""Choosing the transport for a server."""

import contextlib
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import TYPE_CHECKING, cast

import trio

from mcpsup.config.model import ServerConfig
from mcpsup.config.placeholders import Values, ids_in
from mcpsup.nurseries import open_plain_nursery
from mcpsup.platform.guardian import NamedPipe, open_guardian
from mcpsup.transports.base import Failure, Launcher, LaunchFailed, Receiver, Transport
from mcpsup.transports.local.launch import NewTransport, ProcessLauncher, obstacle
from mcpsup.transports.local.stdio import StdioTransport

if TYPE_CHECKING:
    from mcpsup.transports.local_http.launch import LocalHttpLauncher
    from mcpsup.transports.secrets.fetcher import SecretFetcher


class _AnyLauncher:
    """Opens the transport that a server's config asks for: in memory, local, remote or both."""

    def __init__(self, local: ProcessLauncher, nursery: trio.Nursery) -> None:
        self._local = local
        self._nursery = nursery
        self._local_http: LocalHttpLauncher | None = None
        self._secrets: SecretFetcher | None = None
        # For each URL without a type that is being tried as HTTP+SSE: what Streamable HTTP got.
        self._old_style: dict[str, str] = {}

    def __call__(
        self, config: ServerConfig, receiver: Receiver
    ) -> AbstractAsyncContextManager[Transport]:
        _check_sandbox(config)
        if config.in_memory is not None:
            return cast("Launcher", config.in_memory)(config, receiver)
        if not config.url:
            return self._local(config, receiver)
        # httpx is slow to import, and most supervisors never need it.
        if config.is_local_http:
            from mcpsup.transports.local_http.launch import LocalHttpLauncher

            self._local_http = self._local_http or LocalHttpLauncher(self._local, self._nursery)
            return self._local_http(config, receiver, self._old_style)
        from mcpsup.transports.remote.connect import connect

        return connect(config, receiver, self._old_style)

    def obstacle(self, config: ServerConfig) -> Failure | None:
        return None if config.in_memory or config.is_remote else obstacle(config)

    def login_stamp(self, config: ServerConfig) -> object:
        if not config.url:
            return None
        from mcpsup.auth.store import LoginStore

        return LoginStore(config).stamp()

    async def fetch_secrets(self, config: ServerConfig) -> Values:
        """Nobody is asked for the secrets of a server that is sure not to start."""
        _check_sandbox(config)
        if not any(ids_in(config.env.get("PATH"))) and (failure := self.obstacle(config)):
            raise LaunchFailed(failure)
        if self._secrets is None:
            from mcpsup.transports.secrets import fetcher, sources

            fetch = partial(sources.fetch, self._local.guardian)
            self._secrets = fetcher.SecretFetcher(fetch, self._nursery)
        return await self._secrets.values_for(config)

    def forget_secrets(self, config: ServerConfig) -> None:
        if self._secrets is not None:
            self._secrets.forget(config)

    def close(self) -> None:
        if self._local_http is not None:
            self._local_http.close()


def _check_sandbox(config: ServerConfig) -> None:
    if config.sandbox:
        from mcpsup.transports.sandbox import refusals

        refusals.check(config)


@contextlib.asynccontextmanager
async def open_launcher(
    stdio: NewTransport = StdioTransport, guardian_pipe: NamedPipe | None = None
) -> AsyncIterator[Launcher]:
    async with open_guardian(guardian_pipe) as guardian, open_plain_nursery() as nursery:
        with contextlib.closing(
            _AnyLauncher(ProcessLauncher(guardian, stdio), nursery)
        ) as launcher:
            yield launcher
