"""Exposed names that every model API accepts."""

import hashlib
import re
from typing import Final

from msgspec import Struct

from mcpsup.config.model import Config, ServerConfig

_HASH_LENGTH: Final = 6


class Naming(Struct, frozen=True):
    """Builds exposed names from the name template, within the limit on their length."""

    template: str
    limit: int
    refuses_collisions: bool = False  # an item whose name is taken is left out, and gets no hash

    @classmethod
    def of(cls, config: Config) -> "Naming":
        return cls(config.name_template, config.max_name_length, config.name_collisions == "error")

    def written(self, server: ServerConfig, name: str) -> str:
        """The template filled in, before any character is replaced."""
        before, _, after = self._template(server).partition("{name}")
        return name.join(part.replace("{server}", server.prefix) for part in (before, after))

    def plain(self, server: ServerConfig, name: str) -> str:
        """The name that is exposed unless it is too long or taken."""
        return _safe(self.written(server, name))

    def hashed(self, server: ServerConfig, name: str, attempt: int = 0) -> str:
        """The fallback. It depends only on the server and the name, so it is the same every run."""
        seed = f"{server.name}\0{name}\0{attempt}".encode(errors="surrogatepass")
        digest = hashlib.sha256(seed).hexdigest()[:_HASH_LENGTH]
        return f"{self.plain(server, name)[: self._kept]}_{digest}"

    def could_expose(self, server: ServerConfig, exposed: str) -> bool:
        """Whether a server that has not listed yet might turn out to own this name."""
        return exposed.startswith(self.stem(server))

    def spellings(self, server: ServerConfig, own: str) -> tuple[str, ...]:
        """Every name by which a pattern might mean this tool, with or without its override."""
        new = server.tool_names.get(own)
        return self.forms(server, own) + (self.forms(server, new) if new else ())

    def forms(self, server: ServerConfig, name: str) -> tuple[str, ...]:
        """A name, followed by what it could be exposed as."""
        written = self.written(server, name)
        return name, written, _safe(written), self.hashed(server, name)

    def stem(self, server: ServerConfig) -> str:
        """What all of its exposed names start with."""
        before = self._template(server).partition("{name}")[0].replace("{server}", server.prefix)
        return before and _safe(before)[: self._kept]

    def _template(self, server: ServerConfig) -> str:
        return self.template if server.prefix else "{name}"

    @property
    def _kept(self) -> int:
        return self.limit - _HASH_LENGTH - 1


def _safe(name: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    return name if re.match(r"[A-Za-z_]", name) else f"_{name}"
