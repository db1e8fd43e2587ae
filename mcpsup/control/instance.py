"""A supervisor that runs as a service: with a control socket, a log file and reloads."""

import contextlib
import os
import secrets
import time
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import TYPE_CHECKING, Literal

import trio
from msgspec import Struct, field

from mcpsup import storage
from mcpsup.config.discovery import reread
from mcpsup.config.model import Config
from mcpsup.control import log_file, sockets
from mcpsup.control.commands import Commands
from mcpsup.control.config_identity import key_of, refuse_loop
from mcpsup.nurseries import open_plain_nursery
from mcpsup.observe.status import start_by_command
from mcpsup.observe.streams import Broadcast
from mcpsup.platform import local_sockets, signals
from mcpsup.routing.config_watch import Reread, follow_files, try_reload
from mcpsup.routing.gateway import Gateway, OpenLauncher, open_gateway, open_real_launcher
from mcpsup.supervision.caller import Client
from mcpsup.supervision.send_rules import ServerPolicy
from mcpsup.transports.local.environment import INSIDE
from mcpsup.version import __version__

if TYPE_CHECKING:
    from mcpsup.control.otel.export import Export


class Instance(Struct, frozen=True):
    """Opens a gateway together with its control socket, its log file and its config watcher."""

    config: Config
    broadcast: Broadcast
    mode: Literal["stdio", "http", "shared"]
    shut_down: Callable[[], None]
    read: Reread = reread
    port: int | None = None
    open_launcher: OpenLauncher = open_real_launcher
    hosts: Callable[[], list[str]] = list  # the names of those that share it
    _started: float = field(default_factory=time.time)

    @contextlib.asynccontextmanager
    async def open(self, client: Client | None) -> AsyncIterator[Gateway]:
        refuse_loop(self.config)
        key = key_of(self.config)
        os.environ[INSIDE] = f"{os.environ.get(INSIDE, '')} {key}".strip()
        log = log_file.LogFile(key, self.broadcast)
        policy = ServerPolicy(how_to_start=start_by_command, has_control=True)
        export = _export(self.broadcast)
        launcher = partial(export.around, self.open_launcher) if export else self.open_launcher
        async with open_plain_nursery() as outer:
            outer.start_soon(log.run)
            async with (
                open_gateway(
                    self.config, client, self.broadcast, None, launcher, policy
                ) as gateway,
                open_plain_nursery() as nursery,
            ):
                about = partial(self._about, gateway, client)
                commands = Commands(gateway, log, about, self.read, self.shut_down, self.hosts)
                nursery.start_soon(_control, key, commands)
                if self.config.files:
                    nursery.start_soon(follow_files, gateway, self.read)
                    await nursery.start(self._reload_on_request, gateway)
                with export.tracing(gateway) if export else contextlib.nullcontext():
                    yield gateway
                nursery.cancel_scope.cancel()

    def _about(self, gateway: Gateway, client: Client | None) -> dict[str, object]:
        place = self.config.project_dir or self.config.path
        return {
            "pid": os.getpid(),
            "version": __version__,
            "mode": self.mode,
            "port": self.port,
            "folder": str(gateway.servers.folder),
            "config": str(place) if place else f"wrap {', '.join(self.config.servers)}",
            "client": client and client.name,
            "servers": [one.name for one in gateway.servers.configs.values()],
            "started": self._started,
        }

    async def _reload_on_request(
        self, gateway: Gateway, task_status: trio.TaskStatus[None]
    ) -> None:
        with signals.reload_requests() as requests:
            task_status.started()
            async for _ in requests:
                await try_reload(gateway, self.read)


def _export(broadcast: Broadcast) -> "Export | None":
    if not any(name.startswith("OTEL_") for name in os.environ):
        return None
    from mcpsup.control.otel.export import start_export

    return start_export(broadcast)


async def _control(key: str, commands: Commands) -> None:
    def on_client(stream: local_sockets.Stream) -> None:
        nursery.start_soon(commands.serve, sockets.Channel(stream))

    async with open_plain_nursery() as nursery:
        try:
            path = sockets.make_folder() / f"{key}-{os.getpid()}-{secrets.token_hex(2)}.sock"
            await nursery.start(local_sockets.serve, path, on_client)
        except OSError as error:
            commands.gateway.warn(None, f"`mcpsup status` cannot reach this process: {error}")
            return
        storage.prune(log_file.file_of(key).parent, log_file.VERSION)
        await local_sockets.sweep(path.parent.glob(f"{key}-*.sock"))
