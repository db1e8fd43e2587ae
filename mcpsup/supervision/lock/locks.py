"""Which lock file pins which server.

Each file of a config has its own lock file, for the servers that it defines. So a project's can be
committed, and holds nothing of the user's own servers.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from mcpsup import storage
from mcpsup.config.model import Config, ServerConfig
from mcpsup.protocol.codec import Json
from mcpsup.text import printable, quoted

if TYPE_CHECKING:
    from mcpsup.supervision.lock.lock_file import LockFile
    from mcpsup.supervision.lock.server_lock import ServerLock


def beside(config_file: Path) -> Path:
    """Its lock file. A link's is beside the target, so that no way to the config misses it."""
    given, real = _named_for(config_file), _named_for(Path(os.path.realpath(config_file)))
    is_usable = os.path.lexists(real) or os.access(real.parent, os.W_OK)
    return real if is_usable and not os.path.lexists(given) else given


def _named_for(config_file: Path) -> Path:
    return config_file.with_name(f"{config_file.name.removesuffix('.json')}.lock.json")


class Locks:
    """The lock files of a supervisor. Anyone may read this, and only the dispatcher changes it.

    `choice` is a lock file for all servers, or whether to look beside the config's files.
    """

    def __init__(self, choice: Path | bool, has_control: bool, warn: Callable[[str], None]) -> None:
        self.by_server: dict[str, ServerLock] = {}  # only those that are locked
        self.paths: tuple[Path, ...] = ()  # where the config has or may get one; the user's first
        self._choice = choice
        self._has_control = has_control
        self._warn = warn
        self._config = Config()
        self._beside: dict[Path, Path] = {}  # by the config's file
        self._files: dict[Path, LockFile] = {}  # each that there has been

    def read(self, config: Config) -> None:
        """Read the files again. Each server takes them on with its next `assign`."""
        self._config = config
        if isinstance(self._choice, Path):
            self.paths = (self._choice,)
        elif self._choice and (config.path or config.project_dir):  # a dict changes nothing
            sources = [*(config.files[:1] if config.project_dir else ()), config.path]
            self._beside = {one: self._place(one) for one in sources if one}
            self.paths = tuple(dict.fromkeys(self._beside.values()))
        for path in self.paths:
            if path in self._files or path == self._choice or os.path.lexists(path):
                self._read_file(path)

    def _place(self, config_file: Path) -> Path:
        """A lock file that has vanished stays in force, unless there is one in another place."""
        path, before = beside(config_file), self._beside.get(config_file)
        return before if before and before in self._files and not os.path.lexists(path) else path

    def _read_file(self, path: Path) -> None:
        from mcpsup.supervision.lock.lock_file import LockFile

        file = self._files.setdefault(path, LockFile(path))
        was_present = file.is_present
        file.read()
        if was_present and not file.is_present:
            self._warn(f"the lock file {path} is gone. Its pins stay in force until mcpsup ends.")

    def file(self, path: Path) -> "LockFile | None":
        return self._files.get(path)

    def path_of(self, server: str) -> Path | None:
        """Where its pins belong. One added at run time goes with the config's last file."""
        written = self._config.servers.get(server)
        if written is not None and written.file in self._beside:
            return self._beside[written.file]
        existing = [path for path in self.paths if path in self._files]
        return next(reversed(existing or self.paths), None)

    def assign(self, config: ServerConfig) -> bool:
        """Give a server the pins that now apply to it. Returns whether anything has changed."""
        name = config.name
        if not self._files:
            return False
        if (file := self._file_for(name)) is None:
            return self.by_server.pop(name, None) is not None
        from mcpsup.supervision.lock.server_lock import ServerLock

        new, old = (config, file.servers.get(name), file.problem), self.by_server.get(name)
        if old is not None and new == (old.config, old.pins, old.problem):
            return False
        self.by_server[name] = ServerLock(*new)
        return True

    def _file_for(self, server: str) -> "LockFile | None":
        if (path := self.path_of(server)) in self._files:
            return self._files[path]
        # A project's entry that replaces one of the user's does not escape that one's pins.
        users = self._files.get(self.paths[0])
        return users if users and (server in users.servers or users.problem) else None

    def forget(self, server: str) -> None:
        self.by_server.pop(server, None)

    def admits(self, server: str, tool: Json) -> bool:
        return (lock := self.by_server.get(server)) is None or lock.admits(tool)

    def admits_instructions(self, server: str, text: str) -> bool:
        return (lock := self.by_server.get(server)) is None or lock.admits_instructions(text)

    def admits_all(self, server: str, instructions: str, tools: dict[str, Json]) -> bool:
        if (lock := self.by_server.get(server)) is None:
            return True
        return lock.admits_instructions(instructions) and all(map(lock.admits, tools.values()))

    def refusal(self, server: str, tool: str) -> str:
        """Why a tool that is withheld is not called."""
        lock = self.by_server[server]
        if lock.problem is not None:
            return f"the tool {quoted(tool)} is withheld, since {lock.problem}"
        is_pinned = tool in lock.accepted
        what = "has changed since it was locked" if is_pinned else "is not in the lock file"
        return f"the tool {quoted(tool)} {what}. {self.how_to_accept(server)}"

    def how_to_accept(self, server: str) -> str:
        config = self._config
        if self._has_control:  # this works from any folder, and shows what this process was told
            way = f"run `mcpsup lock --pid {os.getpid()}`"
        elif config.path is None or self._choice is not True or server not in config.servers:
            way = "call review_lock() and accept_lock() on the supervisor"
        elif config.project_dir is not None:
            way = f"run `{storage.command('lock')}` in {config.project_dir}"
        else:
            dialect = ["--dialect", config.dialect] if config.dialect else []
            way = f"run `{storage.command('lock', '-c', str(config.path), *dialect)}`"
        return printable(f"To see the difference and accept it, the user can {way}.")
