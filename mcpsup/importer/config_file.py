"""One config file as `add` and `remove` see it: its servers, its trust, and saving an edit."""

import contextlib
import os
from collections.abc import AsyncIterator
from functools import cached_property
from pathlib import Path

import attrs

from mcpsup import storage
from mcpsup.config import trust_store
from mcpsup.config.dialects.claude_projects import local_scope, project_of
from mcpsup.config.dialects.hosts import HOSTS, Host, dig, recognise
from mcpsup.config.dialects.translation import translate, workspace_of
from mcpsup.config.files import Document, KeyPath, decoded, is_toml, parse_document, read_bytes
from mcpsup.config.keys import BadValue
from mcpsup.config.load import server_names
from mcpsup.config.model import ProjectFile
from mcpsup.config.values import fold
from mcpsup.errors import ConfigError, Error
from mcpsup.importer.file_edit import edited, replace_file
from mcpsup.platform.locks import locked
from mcpsup.platform.open_writers import writers_kept_out
from mcpsup.protocol.codec import Json, as_object
from mcpsup.text import quoted, suggestion


@attrs.frozen(slots=False)
class ConfigFile:
    """A config's bytes at one moment. An edit returns another, which is not saved yet."""

    path: Path
    dialect: str | None
    data: bytes | None = attrs.field(repr=False)  # None if there is no such file

    @classmethod
    def read(cls, path: Path, dialect: str | None = None) -> "ConfigFile":
        if not os.path.lexists(path):
            return cls(path, dialect, None)
        if not os.path.isfile(path):  # noqa: PTH113
            raise ConfigError(f"{path} is not a file, nor a link to one. Name another with -c.")
        with writers_kept_out(path):
            return cls(path, dialect, read_bytes(path))

    @cached_property
    def text(self) -> str:
        return decoded(self.path, self.data or b"")

    @cached_property
    def document(self) -> Document:
        if not self.text.strip():
            return Document({}, self.path)
        document = parse_document(self.path, self.text)
        if not isinstance(document.data, dict):
            raise ConfigError(f"{self.path}: expected an object")
        return document

    @cached_property
    def host(self) -> Host | None:
        """Whose dialect it is in. None for mcpsup's own."""
        return recognise(self.document) if self.dialect is None else HOSTS.get(self.dialect)

    @cached_property
    def places(self) -> dict[str, KeyPath]:
        """Where each server's entry is, by its name."""
        data, places = self.document.data, [self._usual_place]
        if self.host and self.host.name == "claude-code":
            places.append(local_scope(data, project_of(data, Path.cwd())))
        for place in places:
            if not isinstance(dig(data, place), dict | None):
                raise ConfigError(f"{self.document.where(place)}: expected an object")
        return {name: place for place in places for name in as_object(dig(data, place))}

    @property
    def _usual_place(self) -> KeyPath:
        if self.host:
            return self.host.place_in(self.document.data)
        return (
            next((key for key in self.document.data if fold(key) == "mcpservers"), "mcpServers"),
        )

    @property
    def belongs_here(self) -> bool:
        """Whether it is a file of the project in the current folder, and so may be committed."""
        if self.host is None or not self.host.owns(self.path):
            return False
        folder = Path(os.path.realpath(workspace_of(self.path) or self.path.parent))
        return folder == Path.cwd() and any(
            self.path.match(file[2:]) for file in self.host.files if file.startswith("./")
        )

    def with_server(self, name: str, entry: Json) -> "ConfigFile":
        if name in self.places:
            advice = "Choose another name, or remove that one first."
            raise ConfigError(f"{self.path} already has a server {quoted(name)}. {advice}")
        data = self.data or b""
        if not self.text.strip():
            data = b"" if is_toml(self.path, "") else b"{}\n"
        result = attrs.evolve(
            self, data=edited(self.path, data, self._usual_place, [], {name: entry})
        )
        return self._if_others_stay(name, result)

    def without_server(self, name: str) -> "ConfigFile":
        if self.data is None:
            raise ConfigError(f"there is no file {self.path}")
        if name not in self.places:
            advice = suggestion(name, self.places)
            raise ConfigError(f"{self.path} has no server {quoted(name)}.{advice}")
        place = self.places[name]
        data = edited(self.path, self.data, place, [name], {})
        if not (result := attrs.evolve(self, data=data))._is_config():
            # In TOML, the table of servers goes with its last member.
            result = attrs.evolve(
                self, data=edited(self.path, data, place[:-1], [], {place[-1]: {}})
            )
        return self._if_others_stay(name, result)

    def _is_config(self) -> bool:
        if not self.text.strip():
            return False
        try:
            if self.dialect is None and not self.places:
                server_names(self.document)
        except ConfigError:
            return False
        return True

    def _if_others_stay(self, name: str, result: "ConfigFile") -> "ConfigFile":
        """One entry can decide in which dialect the whole file is read, and with that its rules."""
        if self._entries_but(name) != result._entries_but(name):
            raise ConfigError(
                f"that would change how the other servers of {self.path} are read, since "
                f"{quoted(name)} decides its dialect. Edit it by hand, or always give --dialect."
            )
        return result

    def _entries_but(self, left_out: str) -> Json:
        if self.host is None:
            entries = as_object(dig(self.document.data, self._usual_place))
        else:
            try:
                written = translate(self.document, self.host, Path.cwd(), lambda *_: None)
            except BadValue as bad:
                raise ConfigError(f"{self.document.where(bad.path)}: {bad}") from None
            entries = {name: one.entry for name, one in written.items()}
        return {name: entry for name, entry in entries.items() if name != left_out}

    def trusted_as(self) -> list[Path]:
        """The project files that this is, and that are trusted with just this text.

        A file that does not exist yet will hold only what the user has typed, so it counts too.
        """
        real = os.path.realpath(self.path)
        names = dict.fromkeys(map(trust_store.locate, (str(self.path), real, ".")))
        same = [
            path
            for path in names
            if path.name == trust_store.PROJECT_FILE and os.path.realpath(path) == real
        ]
        if self.data is None:
            return same
        projects = map(trust_store.read_project_file, same)
        return [one.path for one in projects if one.trusted and one.text == self.text]

    def require_writable(self) -> None:
        """Replacing a file needs only its folder to be writable, but read-only is meant."""
        real = Path(os.path.realpath(self.path))
        folder = next(one for one in real.parents if os.path.exists(one))
        for path in (folder, real) if self.data is not None else (folder,):
            if not (os.access(path, os.W_OK) and path.stat().st_mode & 0o222):  # also for root
                raise ConfigError(
                    f"{path} is read-only. Make it writable, or name another with -c."
                )

    def save(self, result: "ConfigFile") -> None:
        """Replace this by `result`, which is trusted if this was. Call it within `editing`."""
        assert result.data is not None
        self.require_writable()
        trusted = self.trusted_as()
        if ConfigFile.read(self.path).data != self.data:
            raise Error(f"{self.path} was changed by another program just now. Try again.")
        replace_file(self.path, result.data)
        try:
            for path in trusted:
                trust_store.trust(ProjectFile(path=path, text=result.text, trusted=True))
        except Error as error:
            raise Error(f"{self.path} was saved, but {error}. Run: mcpsup trust") from None


@contextlib.asynccontextmanager
async def editing(path: Path, dialect: str | None) -> AsyncIterator[ConfigFile]:
    """The file as it is now, while no other `add` or `remove` can change it."""
    try:
        async with locked(storage.state_folder() / "config-edits"):
            yield ConfigFile.read(path, dialect)
    except OSError as error:
        raise Error(f"{path} was not changed: {error}") from None
