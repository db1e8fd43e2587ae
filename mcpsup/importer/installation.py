"""Pointing a host at mcpsup, and back again."""

import contextlib
import difflib
import hashlib
import itertools
import json
import os
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, Final

import attrs

from mcpsup import storage
from mcpsup.config.dialects.hosts import HOSTS, dig
from mcpsup.config.dialects.switches import GEMINI_ALLOWED
from mcpsup.config.files import KeyPath, read_document
from mcpsup.config.load import load_config
from mcpsup.config.model import ServerConfig
from mcpsup.config.trust_store import PROJECT_FILE
from mcpsup.errors import ConfigError
from mcpsup.importer import host_entries
from mcpsup.importer.file_edit import edited, replace_file
from mcpsup.importer.installed_entries import Client, arguments_of, clients_of
from mcpsup.importer.merge import Source
from mcpsup.importer.server_access import Placement
from mcpsup.protocol.codec import Json, as_object
from mcpsup.transports.local.environment import named, passes_by_default
from mcpsup.transports.redaction import Redactor

_VERSION: Final = 2  # which added the steps' "rewritten" and "narrows"
_STEP: Final = {"place": list, "added": str, "removed": dict, "sha256": str, "backup": str}
_NAMING_KEY: Final = re.compile(r"env_vars|_env_var$|^env_http_headers\.|inheritEnv$")
_REFERENCE: Final = re.compile(r"(?:Bearer )?(?:\$(\w+)|\$\{(?:env:)?(\w+)(?::-)?\}|\{env:(\w+)\})")
_VARIABLE: Final = re.compile(r"[A-Z]{1,15}\d?|[A-Z][A-Z0-9]{0,15}(_[A-Z0-9]{1,15})+")


@attrs.frozen
class Change:
    """An edit of one host's file that has not been made yet."""

    path: Path
    before: bytes
    after: bytes
    step: Json  # what is needed to undo it
    redact: Redactor

    def diff(self) -> str:
        """The change as a diff, with the secrets in the host's file masked."""
        old, new = (
            one.decode(json.detect_encoding(one)).splitlines() for one in (self.before, self.after)
        )
        lines = difflib.unified_diff(old, new, str(self.path), str(self.path), lineterm="", n=1)
        return "\n".join(map(self.redact, lines))


def plan(
    source: Source, placement: Placement, config: Path, mode: str, variables: Sequence[str]
) -> Change:
    """Carry out a placement. The `serve` or `connect` entry is passed `variables`."""
    host, name, place = source.host, placement.entry_name, source.place
    servers = as_object(dig(read_document(source.path).data, place))
    if any(servers.get(one) != source.written[one] for one in source.movable):
        raise _changed_meanwhile(source.path)
    entries = {
        one: host_entries.wrapped(host, servers[one], source.movable[one])
        for one in placement.wrapped
    }
    if placement.moved:
        earlier = [one for one in clients_of(config, [source.path]) if one.place == place]
        has = [only for one in earlier if one.name == name for only in one.only]
        new = dict.fromkeys(source.names[one] for one in placement.moved)
        entry = host_entries.serving_entry(host, mode, config)
        if name in servers:  # what the user has tuned stays
            words = host_entries.command_line(servers[name])
            words[len(words) - len(arguments_of(servers[name], "serve", "connect") or []) - 1] = (
                mode
            )
            entry = host_entries.with_command_line(servers[name], words)
        entry = host_entries.with_only(entry, [one for one in new if one not in has])
        moved = [source.movable[one] for one in placement.moved]
        written = {one: servers[one] for one in placement.moved}
        entry = host_entries.with_limits(host, entry, written, moved)
        if mode == "connect" or any(one.url for one in moved):
            entry = host_entries.with_usual_variables(host, entry, every=mode == "connect")
        entries[name] = host_entries.with_variables(host, entry, variables)
    return _change(source.path, place, placement.moved, entries)


def plan_narrowing(client: Client, names: Collection[str]) -> Change:
    """Limit an entry that gets all of a config's servers to these."""
    names = [*names, PROJECT_FILE] if client.discovers else names
    entry = host_entries.with_only(client.entry, names or [""])  # no --only at all would mean all
    change = _change(client.path, client.place, [], {client.name: entry})
    return attrs.evolve(change, step=change.step | {"narrows": True})


def _change(path: Path, place: KeyPath, remove: Sequence[str], entries: Json) -> Change:
    before, data = path.read_bytes(), read_document(path).data
    servers = as_object(dig(data, place))
    after = edited(path, before, place, remove, entries)
    step = {
        "place": place,
        "added": next((name for name in entries if name not in servers), ""),
        "removed": {name: servers[name] for name in remove},
        "rewritten": {
            name: {"before": servers[name], "after": entry}
            for name, entry in entries.items()
            if name in servers
        },
        "sha256": hashlib.sha256(after).hexdigest(),
    }
    return Change(path, before, after, step, _redactor(data))


def _changed_meanwhile(path: Path) -> ConfigError:
    return ConfigError(f"{path} has changed meanwhile. Close its host, and try again.")


def not_passed_by_codex(config: Path) -> list[str]:
    """The variables that Codex's servers in this config need, and that it does not pass on."""
    missing = set()
    for client in clients_of(config, filter(HOSTS["codex"].owns, installed())):
        with contextlib.suppress(ConfigError):
            servers = load_config(config).servers
            ours = load_config(client.path).servers[client.name]
            is_shared = arguments_of(client.entry, "connect") is not None  # it may start them all
            used = [one for name, one in servers.items() if is_shared or name in client.only]
            needed = {name for one in used for name in (*one.variables, *named(one))}
            missing |= needed - {*named(ours), *ours.env}
    is_file = re.compile("MCPSUP_FILE_").match  # the content of a ${file:…}
    return sorted(name for name in missing if not (passes_by_default(name) or is_file(name)))


def install(change: Change) -> Path:
    """Make the change, record how to undo it, and return the path of the backup."""
    if change.path.read_bytes() != change.before:
        raise _changed_meanwhile(change.path)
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


def undo(path: Path) -> list[str]:
    """To the byte if the file is as it was left. Otherwise what has changed since then stays.

    Returns the entries that stay limited by `--only`, since the config keeps what was imported.
    """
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
            data = _reverted_file(path, data, step)
        replace_file(path, data)
    kept = [name for step in steps if step.get("narrows") for name in _narrow_again(path, step)]
    record.unlink()
    return kept


def _narrow_again(path: Path, step: Json) -> list[str]:
    place = tuple(step["place"])
    now = as_object(dig(read_document(path).data, place))
    versions = {name: as_object(one) for name, one in as_object(step.get("rewritten")).items()}
    entries = {
        name: one["after"] for name, one in versions.items() if now.get(name) == one.get("before")
    }
    if entries:
        replace_file(path, edited(path, path.read_bytes(), place, [], entries))
    return list(entries)


def _reverted_file(path: Path, data: bytes, step: Json) -> bytes:
    place, parsed = tuple(step["place"]), read_document(path).data
    added = [step["added"]] if step["added"] else []
    now = {name: one for name, one in as_object(dig(parsed, place)).items() if name not in added}
    back = {name: entry for name, entry in step["removed"].items() if name not in now}
    for name, versions in as_object(step.get("rewritten")).items():
        before, after = (as_object(as_object(versions).get(key)) for key in ("before", "after"))
        # If the user has edited its command line since, half an undo would break it.
        if name in now and host_entries.command_line(now[name]) == host_entries.command_line(after):
            back[name] = _reverted(now[name], before, after)
    data = edited(path, data, place, added, back)
    # A version 1 record does not say that the entry was also added to Gemini's allowed servers.
    for *within, key in GEMINI_ALLOWED if "rewritten" not in step else ():
        names = dig(parsed, (*within, key))
        others = [one for one in names if one not in added] if isinstance(names, list) else []
        if others and others != names and step["added"] not in back:  # an empty list allows all
            data = edited(path, data, tuple(within), [], {key: others})
    return data


def _reverted(now: Json, before: Json, after: Json) -> Json:
    """Take back what an install changed in an entry, and keep the rest, such as a newer rule."""
    entry = dict(now)
    for key in before | after:
        if now.get(key) == after.get(key) and key not in before:
            entry.pop(key, None)
        elif now.get(key) == after.get(key):
            entry[key] = before[key]
        elif isinstance(now.get(key), dict) and isinstance(after.get(key), dict):
            entry[key] = _reverted(now[key], as_object(before.get(key)), after[key])
    return entry


def _steps(record: Path) -> list[Json]:
    """The recorded installs in one file. Empty if any of them is damaged."""
    steps = storage.read(record, _VERSION).get("steps")
    is_sound = isinstance(steps, list) and all(
        isinstance(as_object(step).get(key), kind) for step in steps for key, kind in _STEP.items()
    )
    return steps if steps and is_sound else []


def _redactor(data: Any) -> Redactor:
    texts = [(key, text) for key, text in _texts(data, "") if not _only_names_a_variable(key, text)]
    is_private = re.compile(r"(?i)env|header|auth|key|token|secret|passw").search
    # The diff has them as the file spells them.
    texts += [
        (key, _escaped(text, only_ascii)) for only_ascii in (False, True) for key, text in texts
    ]
    env = {f"{number} {key}": text for number, (key, text) in enumerate(texts) if is_private(key)}
    args = tuple(text for key, text in texts if re.search(r"(?i)\.(args|command|\w*url)$", key))
    return Redactor(ServerConfig(name="", env=env, args=args), env)


def _only_names_a_variable(key: str, text: str) -> bool:
    """Whether it is a variable's name, and not a secret that was put there by mistake."""
    found = _REFERENCE.fullmatch(text)
    name = found[found.lastindex or 0] if found else text if _NAMING_KEY.search(key) else ""
    return name in os.environ or bool(_VARIABLE.fullmatch(name))


def _escaped(text: str, only_ascii: bool) -> str:
    return json.dumps(text, ensure_ascii=only_ascii)[1:-1]


def _texts(value: Any, key: str) -> Iterator[tuple[str, str]]:
    """Every string in a value, with the last two keys that lead to it."""
    if isinstance(value, str):
        yield key, value
    for one in value if isinstance(value, list) else ():
        yield from _texts(one, key)
    for name, one in as_object(value).items():
        yield from _texts(one, f"{key.rpartition('.')[2]}.{name}")


def _record_of(path: Path) -> Path:
    name = hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()[:32]
    return storage.state_folder() / "installs" / f"{name}.json"
