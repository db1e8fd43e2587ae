"""Changing members of one object in a config file, and nothing else about the file."""

import codecs
import contextlib
import json
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from mcpsup.config.files import KeyPath, decoded, is_toml, parse_document
from mcpsup.errors import ConfigError
from mcpsup.importer import json_text, toml_text
from mcpsup.platform import private_files
from mcpsup.protocol.codec import as_object


def edited(
    path: Path, data: bytes, place: KeyPath, remove: Collection[str], add: Mapping[str, Any]
) -> bytes:
    """Remove and add members at `place`. The file keeps its encoding and its line ends."""
    encoding, names = _encoding(data), {*remove, *add}
    text = data.decode(encoding)
    mark, text = text[: text.startswith("\ufeff")], text.removeprefix("\ufeff")
    edit = toml_text.edited if is_toml(path, text) else json_text.edited
    rest = _rest(path, data, place, names)
    result = (mark + edit(text, place, remove, add)).encode(encoding, "backslashreplace")
    with contextlib.suppress(ConfigError):
        if _rest(path, result, place, names) == rest:
            return result
    raise ConfigError(f"{path} cannot be edited without harm to its other settings")


def _encoding(data: bytes) -> str:
    """A codec that treats a byte order mark as text, so that the byte order stays too."""
    encoding = json.detect_encoding(data).removesuffix("-sig")
    if encoding not in ("utf-16", "utf-32"):
        return encoding
    return f"{encoding}-{'le' if data.startswith(codecs.BOM_UTF16_LE) else 'be'}"


def _rest(path: Path, written: bytes, place: KeyPath, names: Collection[str]) -> str:
    """All that an edit of these members must leave as it is."""
    text = decoded(path, written)
    data = table = parse_document(path, text).data if text.strip() else {}
    for key in place:
        table[key] = as_object(table.get(key))
        table = table[key]
    for name in names:
        table.pop(name, None)
    return json.dumps(data, sort_keys=True, default=str)


def replace_file(path: Path, data: bytes) -> None:
    """Replace it atomically, through any link, and keep its mode. A new file is owner-only."""
    private_files.replace(Path(os.path.realpath(path)), data, keep_mode=True)
