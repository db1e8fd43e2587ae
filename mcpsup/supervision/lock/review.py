"""Finding what differs from the lock files, and writing down what the user has accepted."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from pathlib import Path
from typing import Final

import trio

from mcpsup import storage
from mcpsup.errors import ConfigError
from mcpsup.platform import locks, private_files
from mcpsup.protocol.codec import Json
from mcpsup.protocol.revisions import TOOLS
from mcpsup.supervision.lock import definitions, file_format
from mcpsup.supervision.lock.changes import LockChange
from mcpsup.supervision.lock.definitions import Definition
from mcpsup.supervision.lock.file_format import Pins
from mcpsup.supervision.lock.lock_file import LockFile
from mcpsup.supervision.lock.locks import Locks
from mcpsup.supervision.lock.server_lock import ServerLock
from mcpsup.supervision.table import ServerTable

_NO_FILE: Final = (
    "a config that is not a file has no lock file. Name one with open_supervisor(lock=PATH)."
)


def of_server(table: ServerTable, server: str) -> list[LockChange]:
    """Nothing if it has never listed its tools. Raises ConfigError if its lock file is unusable."""
    if (path := table.locks.path_of(server)) is None:
        raise ConfigError(_NO_FILE)
    pins = _pinned(table.locks, path).get(server, Pins())
    if (lock := table.locks.by_server.get(server)) and lock.problem:
        raise ConfigError(lock.problem)
    if table.actor(server).known is None:
        return []
    lock = ServerLock(table.configs[server], pins)
    said = defaultdict[str | None, list[Definition]](list)
    for name, one in _said(table, server):
        said[name].append(lock.definition(name, one))
    now = Pins({name: definitions.distinct(forms) for name, forms in said.items()})
    for name in pins.kept & pins.definitions.keys():
        if now.definitions.get(name, {}).keys() <= pins.definitions[name].keys():
            now.definitions[name] = pins.definitions[name]
    return list(_changes(path, server, pins, now))


def of_departed(table: ServerTable) -> list[LockChange]:
    """The pins of servers that the config no longer has."""
    return [
        change
        for path in table.locks.paths
        for server, pins in _pinned(table.locks, path).items()
        if server not in table.configs
        for change in _changes(path, server, pins, Pins())
    ]


def check_usable(known: Locks) -> None:
    for path in known.paths:
        _pinned(known, path)


def _pinned(known: Locks, path: Path) -> dict[str, Pins]:
    if (file := known.file(path)) is not None and file.problem is not None:
        raise ConfigError(file.problem)
    return file.servers if file else {}


def _said(table: ServerTable, server: str) -> Iterator[tuple[str | None, Json | str]]:
    """By each of its processes, which need not agree; or else by the latest."""
    actor = table.actors[server]
    sources = [(one.setup.listed_tools, one.server_info) for one in actor.serving]
    for tools, info in sources or [(table.catalog.lists(server)[TOOLS], actor.known)]:
        yield from tools.items()
        if info is not None and info.instructions.strip():
            yield None, info.instructions


def _changes(path: Path, server: str, old: Pins, new: Pins) -> Iterator[LockChange]:
    for name in sorted({*old.definitions, *new.definitions}, key=lambda name: name or ""):
        before, after = old.definitions.get(name, {}), new.definitions.get(name, {})
        if before.keys() != after.keys():
            yield LockChange(
                server=server,
                tool=name,
                before=tuple(before.values()),
                after=tuple(before.get(key, one) for key, one in after.items()),
                file=path,
            )


async def accept(
    changes: Iterable[LockChange],
    known: Locks,
    create: Iterable[Path] = (),
    keep: Container[LockChange] = (),
) -> None:
    """Pin what the changes hold, whatever their servers say by now. Other pins stay.

    `create` has files to write in any case. The changes in `keep` take no definition away.
    Raises ConfigError, and leaves the file as it is, if that is unusable or cannot be written.
    """
    by_file: dict[Path, list[LockChange]] = {path: [] for path in create}
    for change in changes:
        by_file.setdefault(change.file, []).append(change)
    for path, accepted in by_file.items():
        target, remembered = Path(os.path.realpath(path)), known.file(path)
        name = hashlib.sha256(os.fsencode(target)).hexdigest()[:32]
        try:
            async with locks.locked(storage.state_folder() / "accepting" / name):
                await trio.to_thread.run_sync(_write, target, accepted, keep, remembered)
        except OSError as error:
            raise ConfigError(f"the lock file {path} cannot be written: {error}") from None


def _write(
    path: Path, changes: list[LockChange], keep: Container[LockChange], remembered: LockFile | None
) -> None:
    """It is read again, since someone else may have accepted other changes meanwhile."""
    if (data := file_format.read(path)) is not None:
        servers = file_format.parse(path, data)
    else:
        last = remembered.servers if remembered else {}
        servers = {name: Pins(dict(one.definitions), set(one.kept)) for name, one in last.items()}
    for change in changes:
        pins, forms = servers.setdefault(change.server, Pins()), change.after
        if change.tool is not None and change in keep:
            pins.kept.add(change.tool)
            forms += change.before
        pins.definitions[change.tool] = definitions.distinct(forms)
        if not forms:
            del pins.definitions[change.tool]
    private_files.replace(path, file_format.encode(servers), keep_mode=True, is_public=True)
