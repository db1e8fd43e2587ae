"""One server's login, in a file that several processes may share."""

import contextlib
import hashlib
import sys
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Final

import attrs

from mcpsup import storage
from mcpsup.addresses import shown
from mcpsup.auth import login_placeholders
from mcpsup.config.model import ServerConfig
from mcpsup.platform.locks import locked

VERSION: Final = 1


@attrs.define(kw_only=True)
class Login:
    """What is stored of one login: the client's registration, and its tokens."""

    # The authorization server, and who we are to it.
    issuer: str = ""
    token_url: str = ""
    revocation_url: str = ""
    client_id: str = ""
    client_secret: str = attrs.field(default="", repr=False)  # only one that registration gave us
    client_auth_method: str = ""
    redirect_uri: str = ""
    resource: str = ""

    access_token: str = attrs.field(default="", repr=False)
    refresh_token: str = attrs.field(default="", repr=False)
    refresh_at: float | None = None  # seconds since the epoch
    expires_at: float | None = None
    scope: str = ""

    # From the server's latest refusal, for the next login to use.
    wanted_scope: str = ""
    metadata_url: str = ""

    @property
    def is_fresh(self) -> bool:
        return bool(self.access_token) and (
            self.refresh_at is None or time.time() < self.refresh_at
        )

    @property
    def is_usable(self) -> bool:
        return bool(self.access_token) and (
            self.expires_at is None or time.time() < self.expires_at
        )


class LoginStore:
    """The file of one login. It names its server and URL, so it can be found without a config."""

    def __init__(self, config: ServerConfig, path: Path | None = None) -> None:
        self._secrets = config.secret_values
        self._secret_url = config.url if config.url != config.unfilled.url else None
        config = config.unfilled
        # With the name, so that two entries for one URL can be two accounts.
        identity = "\0".join(
            [config.name, config.url, config.auth.client_id if config.auth else ""]
        )
        digest = hashlib.sha256(identity.encode(errors="surrogatepass")).hexdigest()[:32]
        self.path = path or _folder() / f"{digest}.json"
        self.server = config.name
        self.url = shown(config.url)

    @classmethod
    def every(cls) -> list["LoginStore"]:
        """Every stored login whose file can be read, even if a newer release wrote it."""
        stores = []
        for path in sorted(_folder().glob("*.json")):
            with contextlib.suppress(OSError, KeyError):
                fields = storage.read(path, sys.maxsize)
                named = ServerConfig(name=str(fields["server"]), url=str(fields["url"]))
                stores.append(cls(named, path))
        return stores

    def stamp(self) -> object:
        """A value that changes whenever the file does."""
        try:
            status = self.path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_mtime_ns

    def read(self) -> Login:
        fields = login_placeholders.restored(storage.read(self.path, VERSION), self._secrets)
        seal = str(fields.get("origin_seal"))
        if self._secret_url and seal != login_placeholders.seal(self._secret_url, like=seal):
            return Login()
        sound = {
            field.name: fields[field.name]
            for field in attrs.fields(Login)
            if isinstance(fields.get(field.name), str if field.type is str else float | int)
        }
        return Login(**sound)

    @contextlib.asynccontextmanager
    async def editing(self) -> AsyncIterator[Login]:
        """Read, change and write under the lock, so that a newer token is never erased."""
        async with locked(self.path):
            login = self.read()
            before = attrs.evolve(login)
            try:
                yield login
            finally:
                if login != before:
                    self._write(login)

    async def replace(self, new: Login) -> Login:
        """Store a new login, and return the one that was there."""
        async with locked(self.path):
            old = self.read()
            self._write(new)
        return old

    def _write(self, login: Login) -> None:
        label = {"server": self.server, "url": self.url}
        if self._secret_url:
            label["origin_seal"] = login_placeholders.seal(self._secret_url)
        fields = login_placeholders.hidden(attrs.asdict(login), self._secrets)
        storage.write(self.path, VERSION, label | fields)


def _folder() -> Path:
    return storage.state_folder() / "tokens"
