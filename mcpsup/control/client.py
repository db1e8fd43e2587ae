"""Finding running instances, and giving one a command."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Final

import attrs
import trio

from mcpsup import storage
from mcpsup.control import sockets
from mcpsup.errors import ConfigError, Error
from mcpsup.platform import folders, local_sockets
from mcpsup.platform.accounts import is_private
from mcpsup.protocol.codec import Json

PATIENCE: Final = 5


class Gone(Error):
    """The instance ended before it had answered."""


@attrs.frozen
class InstanceClient:
    """Sends control commands to one running instance, over its socket."""

    path: Path

    @property
    def id(self) -> str:
        """Unlike its pid, this is not given to a later instance."""
        return self.path.stem

    @property
    def key(self) -> str:
        return self.path.name.split("-")[0]

    @property
    def pid(self) -> int:
        return int(self.path.name.split("-")[1])

    async def about(self) -> Json:
        """Describe the instance. Only this command has a timeout, so it detects a frozen one."""
        with trio.move_on_after(PATIENCE):
            return await self.ask("about")
        raise Error(f"the mcpsup with pid {self.pid} does not answer. It may be suspended.")

    async def ask(
        self, command: str, on_item: Callable[[Json], None] = lambda _: None, **fields: object
    ) -> Json:
        try:
            channel = sockets.Channel(await local_sockets.connect(self.path))
        except (FileNotFoundError, ConnectionRefusedError):
            raise Gone(f"the mcpsup with pid {self.pid} has ended") from None
        except OSError as error:
            raise Gone(f"the mcpsup with pid {self.pid} cannot be reached: {error}") from None
        with contextlib.closing(channel):
            await channel.send({"command": command, **fields})
            while (reply := await channel.receive()) and "item" in reply:
                on_item(reply["item"])
            if not reply:
                raise Gone(f"the mcpsup with pid {self.pid} ended before it was done")
            if "error" in reply:
                raise (ConfigError if reply["usage"] else Error)(reply["error"])
            if command == "shutdown":
                await channel.receive()
            return dict(reply["result"])


def socket_paths() -> list[Path]:
    """Those of this account's instances, and those that killed ones have left behind."""
    places = sockets.folders()
    if storage.state_folder() == folders.own_state():
        with storage.using(folders.state_of_desktop_apps()):
            places += sockets.folders()
    private = filter(is_private, dict.fromkeys(places))
    return [path for folder in private for path in folder.glob("*-[0-9]*-*.sock")]


async def running() -> list[InstanceClient]:
    return [InstanceClient(path) for path in await local_sockets.sweep(socket_paths())]
