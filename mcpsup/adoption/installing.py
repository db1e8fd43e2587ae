"""Pointing a host at mcpsup, and back again."""

import contextlib
import difflib
import hashlib
import itertools
import json
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Final

import attrs

from mcpsup import storage
from mcpsup.adoption.editing import edited, replace_file
from mcpsup.adoption.gathering import Source
from mcpsup.config.dialects.hosts import HOSTS, dig
from mcpsup.config.dialects.translation import GEMINI_ALLOWED
from mcpsup.config.files import read_document
from mcpsup.config.load import load_config
from mcpsup.config.model import ServerConfig
from mcpsup.errors import ConfigError
from mcpsup.protocol.codec import Json, as_object
from mcpsup.transports.local.environment import named, passes_by_default
from mcpsup.transports.redaction import Redactor

_VERSION: Final = 1
_STEP: Final = {"place": list, "added": str, "removed": dict, "sha256": str, "backup": str}


@attrs.frozen
class Change:
    path: Path
    before: bytes
    after: bytes
    step: Json  # what is needed to undo it
    redact: Redactor

    def diff(self) -> str:
        """Without the secrets that a host's file holds."""
        old, new = (
            one.decode(json.detect_encoding(one)).splitlines() for one in (self.before, self.after)
        )
        lines = difflib.unified_diff(old, new, str(self.path), str(self.path), lineterm="", n=1)
        return "\n".join(map(self.redact, lines))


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
    if source.host.name == "gemini":
        after = _with_allowed(source.path, after, data, name, is_allowed=True)
    step = {
        "place": place,
        "added": name,
        "removed": {one: servers[one] for one in [*source.movable, name] if one in servers},
        "sha256": hashlib.sha256(after).hexdigest(),
    }
    return Change(source.path, before, after, step, _redactor(data))


def _with_allowed(path: Path, data: bytes, parsed: Any, name: str, *, is_allowed: bool) -> bytes:
    """Gemini may have a list of the only servers to run. An empty one would allow all."""
    for *within, key in GEMINI_ALLOWED:
        names = dig(parsed, (*within, key))
        others = [one for one in names if one != name] if isinstance(names, list) else []
        if others and (name in names) != is_allowed:
            wanted = [*others, name] if is_allowed else others
            data = edited(path, data, tuple(within), [], {key: wanted})
    return data


def not_passed_by_codex(config: Path) -> list[str]:
    """The variables that this config needs, and that an earlier install does not ask for."""
    for path in filter(HOSTS["codex"].owns, installed()):
        with contextlib.suppress(ConfigError):
            servers = load_config(config).servers.values()
            for ours in load_config(path).servers.values():
                if str(config) in ours.args:
                    needed = {name for one in servers for name in (*one.variables, *named(one))}
                    missing = needed - {*named(ours), *ours.env}
                    return sorted(name for name in missing if not passes_by_default(name))
    return []


def install(change: Change) -> Path:
    """Returns the backup."""
    if change.path.read_bytes() != change.before:
        raise ConfigError(f"{change.path} has changed meanwhile. Close its host, and try again.")
    record = _record_of(change.path)
    steps = _steps(record)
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
    paths = []
    for record in records:
        with contextlib.suppress(storage.NewerFormat):
            paths.append(storage.read(record, _VERSION).get("path"))
    return [Path(path) for path in paths if isinstance(path, str)]


def undo(path: Path) -> None:
    """To the byte if the file is as it was left. Otherwise what has changed since then stays."""
    record = _record_of(path)
    if not (steps := _steps(record)):
        raise ConfigError(
            f"there is no usable record of an install in {path}. Its backup is beside it."
        )
    if not path.exists():
        raise ConfigError(f"{path} is gone. Its backup may still be beside it.")
    for step in reversed(steps):
        data, backup = path.read_bytes(), Path(step["backup"])
        if hashlib.sha256(data).hexdigest() == step["sha256"] and backup.exists():
            data = backup.read_bytes()
        else:
            place, parsed = tuple(step["place"]), read_document(path).data
            now = as_object(dig(parsed, place)).keys() - {step["added"]}
            back = {name: entry for name, entry in step["removed"].items() if name not in now}
            data = edited(path, data, place, [step["added"]], back)
            if step["added"] not in back:
                data = _with_allowed(path, data, parsed, step["added"], is_allowed=False)
        replace_file(path, data)
    record.unlink()


def _steps(record: Path) -> list[Json]:
    """None at all if one is damaged."""
    steps = storage.read(record, _VERSION).get("steps")
    is_sound = isinstance(steps, list) and all(
        isinstance(as_object(step).get(key), kind) for step in steps for key, kind in _STEP.items()
    )
    return steps if steps and is_sound else []


def _redactor(data: Any) -> Redactor:
    texts = list(_texts(data, ""))
    is_private = re.compile(r"(?i)env|header|auth|key|token|secret|passw").search
    # The diff has them as the file spells them.
    texts += [
        (key, _escaped(text, only_ascii)) for only_ascii in (False, True) for key, text in texts
    ]
    env = {f"{number} {key}": text for number, (key, text) in enumerate(texts) if is_private(key)}
    args = tuple(text for key, text in texts if key.endswith((".args", ".command")))
    return Redactor(ServerConfig(name="", env=env, args=args), env)


def _escaped(text: str, only_ascii: bool) -> str:
    return json.dumps(text, ensure_ascii=only_ascii)[1:-1]


def _texts(value: Any, key: str) -> Iterator[tuple[str, str]]:
    """Each with the last two keys that lead to it."""
    if isinstance(value, str):
        yield key, value
    for one in value if isinstance(value, list) else ():
        yield from _texts(one, key)
    for name, one in as_object(value).items():
        yield from _texts(one, f"{key.rpartition('.')[2]}.{name}")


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
