"""Changing members of one object in a config file, and nothing else about the file."""

import json
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from mcpsup.config.files import KeyPath, parse_document
from mcpsup.errors import ConfigError
from mcpsup.importer import json_text, toml_text
from mcpsup.platform import private_files
from mcpsup.protocol.codec import as_object


def edited(
    path: Path, data: bytes, place: KeyPath, remove: Collection[str], add: Mapping[str, Any]
) -> bytes:
    """Remove and add members at `place`. The file keeps its encoding and its line ends."""
    encoding = json.detect_encoding(data)
    text = data.decode(encoding)
    edit = toml_text.edited if path.suffix.lower() == ".toml" else json_text.edited
    result = edit(plain := text.replace("\r\n", "\n"), place, remove, add)
    if _rest(path, result, place, {*remove, *add}) != _rest(path, plain, place, {*remove, *add}):
        raise ConfigError(f"{path} cannot be edited without harm to its other settings")
    result = result.replace("\n", "\r\n") if "\r\n" in text else result
    return result.encode(encoding, "backslashreplace")


def _rest(path: Path, text: str, place: KeyPath, names: Collection[str]) -> str:
    """All that an edit of these members must leave as it is."""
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
