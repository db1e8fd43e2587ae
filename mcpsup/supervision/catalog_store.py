"""What each server offered when it last ran, so that a start can list it without running it."""

import contextlib
import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Final

import attrs
import trio

from mcpsup import storage
from mcpsup.client.handshake import ServerInfo
from mcpsup.config.model import ServerConfig
from mcpsup.platform import private_files
from mcpsup.protocol import codec
from mcpsup.protocol.codec import Json
from mcpsup.protocol.revisions import KINDS, Kind
from mcpsup.transports.local.environment import named
from mcpsup.transports.redaction import is_secret_name, repeats_fetched

_VERSION: Final = 1
_LAST_WRITES: Final = 2

Lists = dict[Kind, dict[str, Json]]
_Batch = dict[Path, tuple[ServerConfig, Json | None]]  # None deletes the file


def file_of(config: ServerConfig) -> Path:
    """Named for the launch, so that another command, folder or credential has another file."""
    # With the name, which a stored login belongs to.
    fields: list[object] = [
        config.name,
        config.command,
        config.args,
        _inherited(config) | dict(config.env),
        config.cwd,
        config.url,
    ]
    fields += [dict(config.headers), config.auth and attrs.asdict(config.auth), config.protocol]
    fields += [config.sandbox.rules] if config.sandbox else []
    return storage.state_folder() / "catalogs" / f"{_digest(fields)[:32]}.json"


def _inherited(config: ServerConfig) -> dict[str, str]:
    """Of a whole environment only the credentials, since much of the rest is new in each window."""
    names = filter(is_secret_name, os.environ) if config.inherit_env is True else named(config)
    return {name: os.environ[name] for name in names if config.command and name in os.environ}


def load(config: ServerConfig) -> tuple[ServerInfo, Lists] | None:
    path = file_of(config)
    try:
        fields = storage.read(path, _VERSION)
        content = fields["content"]
        # The lists go to clients unchecked, so any damage must show.
        if fields["sha256"] != _digest(codec.plain(content)):
            return None
        exact = codec.decode(path.read_bytes(), exact=True)["content"]
        saved = ServerInfo(**content["greeting"]), {kind: exact[kind.field] for kind in KINDS}
    except (OSError, KeyError, TypeError, ValueError):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # it is in use, and not to be pruned
    return saved


class CatalogStore:
    """Writes in a thread, so that a slow disk holds up nobody."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._unwritten: _Batch = {}
        self._wanted = trio.lowlevel.ParkingLot()
        self._scope = trio.CancelScope()
        self._closed = False
        self.ended = trio.Event()

    def save(self, config: ServerConfig, server_info: ServerInfo, lists: Lists) -> None:
        content = {kind.field: items for kind, items in lists.items()}
        saved = {"greeting": attrs.asdict(server_info), **content}
        self._unwritten[file_of(config)] = config, saved
        self._wanted.unpark_all()

    def delete(self, config: ServerConfig) -> None:
        self._unwritten[file_of(config)] = config, None
        self._wanted.unpark_all()

    def close(self) -> None:
        self._closed = True
        self._wanted.unpark_all()
        self._scope.deadline = trio.current_time() + _LAST_WRITES

    async def run(self) -> None:
        alone, has_warned = trio.CapacityLimiter(1), False
        with self._scope:
            while self._unwritten or not self._closed:
                if not self._unwritten:
                    await self._wanted.park()
                    continue
                batch, self._unwritten = self._unwritten, {}
                problem = await trio.to_thread.run_sync(
                    _write, batch, abandon_on_cancel=True, limiter=alone
                )
                if problem and not has_warned:
                    has_warned = True
                    self._warn(f"catalogs cannot be saved for the next start: {problem}")
        self.ended.set()


def _write(batch: _Batch) -> str | None:
    problem = None
    for path, (config, content) in batch.items():
        try:
            # Masked, it would not be what the server offers.
            if config.secrets and repeats_fetched(config, codec.encode(content).decode()):
                content = None
            digest = _digest(codec.plain(content))
            data = codec.encode({"version": _VERSION, "sha256": digest, "content": content})
            if (stored := storage.read(path, _VERSION)) and content is None:
                path.unlink(missing_ok=True)
            elif content is not None and not (stored and path.read_bytes() == data):
                private_files.replace(path, data)
        except (OSError, ValueError) as error:
            problem = str(error)
    storage.prune(path.parent, _VERSION)
    return problem


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
