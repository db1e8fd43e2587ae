"""Reading and writing a lock file."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Final

from msgspec import Struct, field

from mcpsup.errors import ConfigError
from mcpsup.protocol.codec import Json
from mcpsup.supervision.lock import definitions
from mcpsup.supervision.lock.definitions import Definition
from mcpsup.supervision.lock.visible import escape_unseen
from mcpsup.text import printable, quoted

VERSION: Final = 1

_MEND: Final = "Mend or restore it, or delete it and run `mcpsup lock`."
_CONFLICT: Final = "has a merge conflict. Resolve that, or take one side and run `mcpsup lock`."


class Pins(Struct):
    """What the user has accepted of one server."""

    # By the tool's name, and then by their identity. None is the instructions. A tool has several
    # if the server tells different clients different things.
    definitions: dict[str | None, dict[str, Definition]] = field(default_factory=dict)
    # The tools that keep a definition even though a process does not list it, as before a login.
    kept: set[str] = field(default_factory=set)


def read(path: Path) -> bytes | None:
    """None if there is no such file. Raises ConfigError if it cannot be read."""
    try:
        if path.is_file():
            return path.read_bytes()
        if not (path.is_symlink() or path.exists()):
            return None
        why = "it is not a file, nor a link to one"
    except OSError as error:
        why = str(error.strerror)
    raise _unusable(path, f"cannot be read: {why}.")


def parse(path: Path, data: bytes) -> dict[str, Pins]:
    """By server. Raises ConfigError if the file is corrupt, or of a later release."""
    try:
        text = data.decode(json.detect_encoding(data))
        if any(line.startswith(("<<<<<<<", ">>>>>>>")) for line in text.split("\n")):
            raise _unusable(path, _CONFLICT)
        fields = _object(json.loads(text, object_pairs_hook=_without_repeats), "the whole")
        if type(version := fields.get("version")) is not int or version < 1:
            raise ValueError('it has no "version"')
        if version > VERSION:
            raise _unusable(path, "was written by a newer mcpsup. Upgrade mcpsup.")
        servers = _object(fields.get("servers"), '"servers"')
        return {name: _pins(_object(one, quoted(name))) for name, one in servers.items()}
    except json.JSONDecodeError as error:
        is_comment = error.doc.startswith(("//", "/*", "#"), error.pos)
        fault = "a comment, which the next write would lose" if is_comment else error.msg
        why = f"line {error.lineno}: {fault}" if data.strip() else "it is empty"
    except UnicodeDecodeError:
        why = "it is not UTF-8"
    except RecursionError:
        why = "it is nested too deeply"
    except ValueError as error:
        why = str(error)
    raise _unusable(path, f"is corrupt ({why}). {_MEND}")


def encode(servers: Mapping[str, Pins]) -> bytes:
    """The same pins always give the same bytes, in which a reviewer can see every character."""
    entries = {name: _entry(servers[name]) for name in sorted(servers) if servers[name].definitions}
    text = json.dumps({"version": VERSION, "servers": entries}, indent=2, ensure_ascii=False)
    lines = (escape_unseen(line, lambda one: json.dumps(one)[1:-1]) for line in text.split("\n"))
    return ("\n".join(lines) + "\n").encode()


def _entry(pins: Pins) -> Json:
    written = {
        name: list(accepted.values()) if len(accepted) > 1 else next(iter(accepted.values()))
        for name, accepted in pins.definitions.items()
    }
    tools = {name: written[name] for name in sorted(one for one in written if one is not None)}
    entry: Json = {"instructions": written[None]} if None in written else {}
    if kept := sorted(pins.kept & tools.keys()):
        entry["keep"] = kept
    return entry | {"tools": tools}


def _pins(entry: Json) -> Pins:
    written: dict[str | None, Any] = {}
    written.update(_object(entry.get("tools", {}), '"tools"').items())
    if "instructions" in entry:
        written[None] = entry["instructions"]
    kept = entry.get("keep", [])
    if not isinstance(kept, list) or not all(isinstance(one, str) for one in kept):
        raise ValueError('"keep" is not a list of names')
    pins = Pins(kept=set(kept))
    for name, value in written.items():
        accepted = value if isinstance(value, list) else [value]
        if not accepted or not all(
            type(one) is (str if name is None else dict) for one in accepted
        ):
            raise ValueError(f"{quoted(name or 'instructions')} has the wrong type")
        pins.definitions[name] = definitions.distinct(accepted)
    return pins


def _object(value: Any, what: str) -> Json:
    if not isinstance(value, dict):
        raise ValueError(f"{what} is not an object")
    return value


def _without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    """A careless merge can leave both sides, and a reviewer may have read only the first."""
    members: Json = {}
    for key, value in pairs:
        if key in members:
            raise ValueError(f"it has {quoted(key)} twice")
        members[key] = value
    return members


def _unusable(path: Path, why: str) -> ConfigError:
    return ConfigError(printable(f"the lock file {path} {why}"))
