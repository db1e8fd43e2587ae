"""One server's login, in a file that several processes may share."""

import contextlib
import hashlib
import time
from collections.abc import AsyncIterator
from typing import Final

import attrs

from mcpsup import storage
from mcpsup.addresses import shown
from mcpsup.config.model import ServerConfig

VERSION: Final = 1


@attrs.define(kw_only=True)
class Login:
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


class Store:
    def __init__(self, config: ServerConfig) -> None:
        # With the name, so that two entries for one URL can be two accounts.
        identity = "\0".join(
            [config.name, config.url, config.auth.client_id if config.auth else ""]
        )
        digest = hashlib.sha256(identity.encode(errors="surrogatepass")).hexdigest()[:32]
        self.path = storage.state_folder() / "tokens" / f"{digest}.json"
        self._label = {"server": config.name, "url": shown(config.url)}

    def stamp(self) -> object:
        """Changes whenever the file does."""
        try:
            status = self.path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_mtime_ns

    def read(self) -> Login:
        fields = storage.read(self.path, VERSION)
        sound = {
            field.name: fields[field.name]
            for field in attrs.fields(Login)
            if isinstance(fields.get(field.name), str if field.type is str else float | int)
        }
        return Login(**sound)

    @contextlib.asynccontextmanager
    async def editing(self) -> AsyncIterator[Login]:
        """Read, change and write under the lock, so that a newer token is never erased."""
        async with storage.locked(self.path):
            login = self.read()
            before = attrs.evolve(login)
            try:
                yield login
            finally:
                if login != before:
                    storage.write(self.path, VERSION, self._label | attrs.asdict(login))

    async def replace(self, new: Login) -> Login:
        """Returns the login that was there."""
        async with storage.locked(self.path):
            old = self.read()
            storage.write(self.path, VERSION, self._label | attrs.asdict(new))
        return old
