"""Reading the top-level `secrets`, which say where each value is to be fetched from."""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Final

from msgspec.structs import replace

from mcpsup.config import values
from mcpsup.config.model import KeyringEntry, Secret
from mcpsup.config.variables import Unset, Variables
from mcpsup.errors import ConfigError
from mcpsup.text import quoted, suggestion

OWN_SERVICE: Final = "mcpsup"
_SOURCES: Final = ("keyring", "command")
_USERNAME: Final = ("username", "user", "account")  # the last is the macOS Keychain's word


def check_name(name: str) -> None:
    if not re.fullmatch(r"[\w.-]{1,100}", name, re.ASCII):
        raise ValueError('a secret\'s name takes up to 100 letters, digits, "_", "-" and "."')


def read(name: str, written: Any, variables: Variables, file: Path | None, where: str) -> Secret:
    """One that cannot be used carries its problem, for the servers that refer to it."""
    secret = Secret(name, file=file)
    try:
        check_name(name)
        key, value = _only_source(written)
        value = variables.expand(value)
        if key == "keyring":
            secret = replace(secret, keyring=_keyring_entry(name, value))
        else:
            folder = os.path.realpath(file.parent) if file else ""
            secret = replace(secret, command=_command(value), folder=folder)
    except (Unset, ConfigError, ValueError) as error:
        is_invalid = isinstance(error, ValueError)
        return replace(secret, problem=f"{where}: {error}", is_invalid=is_invalid)
    source = json.dumps([secret.keyring, secret.command, secret.folder])
    digest = hashlib.sha256(source.encode()).hexdigest()[:8]
    return replace(secret, id=f"{name}.{digest}", variables=dict(variables.used))


def _only_source(written: Any) -> tuple[str, Any]:
    """No error repeats a value, which may be the secret itself."""
    expected = 'expected {"keyring": "NAME"} or {"command": ["PROGRAM", ...]}'
    if not isinstance(written, Mapping):
        raise ValueError(f"{expected}. The value itself does not go here.")
    given = {
        values.fold(str(key)): one
        for key, one in written.items()
        if one is not None and not str(key).startswith(("_", "//", "#", "description"))
    }
    for key in given.keys() - set(_SOURCES):
        advice = suggestion(key, _SOURCES, limit=1)
        raise ValueError(f"{expected}, and not the key {quoted(key)}.{advice}")
    if len(given) != 1:
        raise ValueError(f"{expected}{', but not both' if given else ''}")
    return given.popitem()


def _keyring_entry(name: str, value: Any) -> KeyringEntry:
    if value is True or value == {}:
        return KeyringEntry(OWN_SERVICE, name)
    if isinstance(value, str):  # a service may be a URL
        value = value.rsplit("/", 1) if "/" in value else [OWN_SERVICE, value]
    elif isinstance(value, Mapping) and len(users := value.keys() - {"service"}) <= 1:
        user = next(iter(users), "username")
        if user in _USERNAME:
            value = [value.get("service", OWN_SERVICE), value.get(user, name)]
    is_pair = isinstance(value, list) and len(value) == 2
    if is_pair and all(entry := KeyringEntry(*map(values.word, value))):
        return entry
    raise ValueError('"keyring" takes a name, or {"service": "...", "username": "..."}')


def _command(value: Any) -> tuple[str, ...]:
    if not isinstance(value, list) or not value or not values.word(value[0]).strip():
        raise ValueError('"command" takes a list, such as ["op", "read", "op://vault/item/field"]')
    return values.texts(value)
