"""From a file or a dict to a `Config`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mcpsup.config import keys
from mcpsup.config.entries import EntryReader
from mcpsup.config.files import Document, read_document, user_path
from mcpsup.config.keys import BadValue, Member
from mcpsup.config.model import AuditConfig, CacheConfig, Config, ServerConfig
from mcpsup.config.variables import Variables
from mcpsup.errors import ConfigError

ConfigSource = str | os.PathLike[str] | Mapping[str, Any] | Config


def load_config(source: ConfigSource) -> Config:
    """Read a config from a JSON or TOML file, or from a dict of the same shape.

    Raises `ConfigError` if the whole is unusable. A bad entry only makes its own server fail.
    """
    if isinstance(source, Config):
        return source
    document = Document(source) if isinstance(source, Mapping) else read_document(user_path(source))
    reader = EntryReader(document, document.path)
    try:
        return _read(document, reader)
    except BadValue as bad:
        raise ConfigError("\n".join([reader.describe(bad), *reader.warnings])) from None


def load_entry(config: Config, name: str, entry: Any) -> tuple[ServerConfig, tuple[str, ...]]:
    """One more server under `config`'s defaults, and the warnings about it."""
    reader = EntryReader(Document(entry), config.path)
    server = reader.server((name,), entry, config.defaults)
    return server, tuple(text for text in reader.warnings if text.startswith(name))


def _read(document: Document, reader: EntryReader) -> Config:
    for path in sorted(document.repeated):
        if not any(path[:length] in document.repeated for length in range(1, len(path))):
            reader.warn(path, "this key is written more than once, and only the last counts.")
    members = list(keys.members(document.data, (), keys.TOP, reader.warn))
    entries, defaults = _take(members, "mcp_servers"), _take(members, "defaults")
    if entries is None and reader.warnings:
        raise BadValue((), 'there is no "mcpServers" object.')
    settings = reader.read(members, Variables(os.environ))
    _settle_objects(settings, document)
    shared = dict(defaults.value) if defaults else {}
    servers = {}
    if entries:
        for name, entry in entries.value.items():
            servers[str(name)] = reader.server((*entries.path, str(name)), entry, shared)
    return Config(
        servers=servers,
        defaults=shared,
        path=document.path and document.path.absolute(),
        warnings=tuple(reader.warnings),
        **settings,
    )


def _settle_objects(settings: dict[str, Any], document: Document) -> None:
    settings["resource_cache"] = CacheConfig(**settings.get("resource_cache", {}))
    audit = settings.pop("audit_log", {})
    if audit and "path" not in audit:
        raise BadValue(("auditLog",), 'it needs a "path"')
    if audit.get("path"):
        folder = document.path.parent if document.path else Path()
        path = (folder / user_path(audit["path"])).absolute()
        settings["audit_log"] = AuditConfig(**audit | {"path": path})


def _take(members: list[Member], field: str) -> Member | None:
    """Remove from `members` the one that holds an object of entries or of defaults."""
    found = [member for member in members if member.key.field == field]
    for member in found:
        if member is not found[0]:
            raise BadValue(member.path, "this is also set under another name. Keep one of them.")
        if not isinstance(member.value, Mapping):
            raise BadValue(member.path, "expected an object")
        members.remove(member)
    return found[0] if found else None
