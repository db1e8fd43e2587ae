"""Pointing a host at mcpsup, and back again."""

import hashlib
import itertools
import os
import sys
from pathlib import Path
from typing import Final

import attrs

from mcpsup import storage
from mcpsup.adoption.editing import edited, replace_file
from mcpsup.adoption.gathering import Source
from mcpsup.config.dialects.hosts import dig
from mcpsup.config.files import read_document
from mcpsup.errors import ConfigError
from mcpsup.protocol.codec import Json, as_object

_VERSION: Final = 1


@attrs.frozen
class Change:
    path: Path
    before: bytes
    after: bytes
    step: Json  # what is needed to undo it


def plan(source: Source, config: Path, mode: str) -> Change:
    """The servers that have moved give way to one entry. Those that have not stay."""
    before, data = source.path.read_bytes(), read_document(source.path).data
    place = source.host.place_in(data)
    servers = as_object(dig(data, place))
    entry = _entry(source, [*_program(), mode, "-c", str(config.absolute())])
    name = next(
        one
        for one in itertools.chain(["mcpsup"], (f"mcpsup-{n}" for n in itertools.count(2)))
        if one not in servers or str(config.absolute()) in str(servers[one])
    )
    if "env_vars" in entry:
        earlier = as_object(servers.get(name)).get("env_vars", [])
        entry["env_vars"] = list(dict.fromkeys([*earlier, *entry["env_vars"]]))
    after = edited(source.path, before, place, source.movable, {name: entry})
    step = {
        "place": place,
        "added": name,
        "removed": {one: servers[one] for one in [*source.movable, name] if one in servers},
        "sha256": hashlib.sha256(after).hexdigest(),
    }
    return Change(source.path, before, after, step)


def install(change: Change) -> Path:
    """Returns the backup."""
    if change.path.read_bytes() != change.before:
        raise ConfigError(f"{change.path} has changed meanwhile. Close its host, and try again.")
    record = _record_of(change.path)
    steps = storage.read(record, _VERSION).get("steps", [])
    suffixes = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    backups = (Path(f"{change.path}.before-mcpsup{suffix}") for suffix in suffixes)
    backup = next(one for one in backups if not os.path.lexists(one))
    replace_file(backup, change.before)
    steps.append({**change.step, "backup": str(backup)})
    storage.write(record, _VERSION, {"path": str(change.path), "steps": steps})
    replace_file(change.path, change.after)
    return backup


def installed() -> list[Path]:
    records = sorted((storage.state_folder() / "installs").glob("*.json"))
    return [Path(path) for one in records if (path := storage.read(one, _VERSION).get("path"))]


def undo(path: Path) -> None:
    """To the byte if the file is as it was left. Otherwise what has changed since then stays."""
    record = _record_of(path)
    if not (steps := storage.read(record, _VERSION).get("steps")):
        raise ConfigError(f"there is no record of an install in {path}")
    for step in reversed(steps):
        data, backup = path.read_bytes(), Path(step["backup"])
        if hashlib.sha256(data).hexdigest() == step["sha256"] and backup.exists():
            data = backup.read_bytes()
        else:
            place = tuple(step["place"])
            now = as_object(dig(read_document(path).data, place)).keys() - {step["added"]}
            back = {name: entry for name, entry in step["removed"].items() if name not in now}
            data = edited(path, data, place, [step["added"]], back)
        replace_file(path, data)
    record.unlink()


def _record_of(path: Path) -> Path:
    name = hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()[:32]
    return storage.state_folder() / "installs" / f"{name}.json"


def _program() -> list[str]:
    """By absolute path, since a desktop app has a PATH of its own."""
    script = Path(sys.executable).with_name("mcpsup")
    return [str(script)] if os.access(script, os.X_OK) else [sys.executable, "-m", "mcpsup"]


def _entry(source: Source, command: list[str]) -> Json:
    entry: Json = {"command": command[0], "args": command[1:]}
    # Without it, the host's mcpsup would look for logins elsewhere.
    env = {"MCPSUP_HOME": str(storage.state_folder())} if os.environ.get("MCPSUP_HOME") else {}
    match source.host.name:
        case "opencode":
            return {"type": "local", "command": command, **({"environment": env} if env else {})}
        case "vscode":
            entry = {"type": "stdio", **entry}
        case "codex":  # which passes on only a few variables, and soon gives up
            entry |= {"env_vars": source.variables, "startup_timeout_sec": 30}
            entry["tool_timeout_sec"] = 3600
    return entry | ({"env": env} if env else {})
