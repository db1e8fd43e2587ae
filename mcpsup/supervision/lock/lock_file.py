"""A lock file, as a running supervisor knows it."""

from pathlib import Path

from mcpsup.errors import ConfigError
from mcpsup.supervision.lock import file_format
from mcpsup.supervision.lock.file_format import Pins


class LockFile:
    """Its pins outlast the file: one that vanishes or breaks lets nothing more through."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.servers: dict[str, Pins] = {}  # as it last had them
        self.problem: str | None = None  # why it cannot be used, so that nothing is accepted
        self.is_present = False
        self._data: bytes | None = None  # that `servers` came from

    def read(self) -> None:
        try:
            data = file_format.read(self.path)
            if data is not None and data != self._data:
                self.servers, self._data = file_format.parse(self.path, data), data
            self.problem, self.is_present = None, data is not None
        except ConfigError as error:
            self.problem, self.is_present = str(error), True
