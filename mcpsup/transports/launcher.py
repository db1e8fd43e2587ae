"""Choosing the transport for a server."""

import contextlib
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from typing import cast

from mcpsup.auth.store import LoginStore
from mcpsup.config.model import ServerConfig
from mcpsup.platform.guardian import NamedPipe, open_guardian
from mcpsup.transports.base import Failure, Launcher, Receiver, Transport
from mcpsup.transports.local.launch import NewTransport, ProcessLauncher, obstacle
from mcpsup.transports.local.stdio import StdioTransport


class _AnyLauncher:
    """Opens the transport that a server's config asks for: in memory, local or remote."""

    def __init__(self, local: ProcessLauncher) -> None:
        self._local = local
        # For each URL without a type that is being tried as HTTP+SSE: what Streamable HTTP got.
        self._old_style: dict[str, str] = {}

    def __call__(
        self, config: ServerConfig, receiver: Receiver
    ) -> AbstractAsyncContextManager[Transport]:
        if config.in_memory is not None:
            return cast("Launcher", config.in_memory)(config, receiver)
        if not config.url:
            return self._local(config, receiver)
        # httpx is slow to import, and most supervisors never need it.
        from mcpsup.transports.remote.connect import connect

        return connect(config, receiver, self._old_style)

    def obstacle(self, config: ServerConfig) -> Failure | None:
        return None if config.url or config.in_memory else obstacle(config)

    def login_stamp(self, config: ServerConfig) -> object:
        return LoginStore(config).stamp() if config.url else None


@contextlib.asynccontextmanager
async def open_launcher(
    stdio: NewTransport = StdioTransport, guardian_pipe: NamedPipe | None = None
) -> AsyncIterator[Launcher]:
    async with open_guardian(guardian_pipe) as guardian:
        yield _AnyLauncher(ProcessLauncher(guardian, stdio))
