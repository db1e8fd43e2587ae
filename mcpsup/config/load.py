"""From a file or a dict to a `Config`."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs

from mcpsup.config import keys
from mcpsup.config.entries import EntryReader
from mcpsup.config.files import Document, read_document, user_path
from mcpsup.config.keys import BadValue, Member
from mcpsup.config.model import AuditConfig, CacheConfig, Config, ServerConfig
from mcpsup.config.variables import Variables
from mcpsup.errors import ConfigError

ConfigSource = str | os.PathLike[str] | Mapping[str, Any] | Config


def load_config(source: ConfigSource, *, dialect: str | None = None) -> Config:
    """Read a config from a JSON or TOML file, or from a dict of the same shape.

    Raises `ConfigError` if the whole is unusable. A bad entry only makes its own server fail.
    """
    if isinstance(source, Config):
        return source
    document = Document(source) if isinstance(source, Mapping) else read_document(user_path(source))
    return attrs.evolve(load_documents([document]), dialect=dialect)


def load_documents(documents: Iterable[Document]) -> Config:
    """Each is laid over those before it: by server, and by top-level key."""
    config = Config()
    for document in documents:
        reader = EntryReader(document, document.path)
        with _as_config_error(reader):
            config = _read(document, reader, config)
    return config


def server_names(document: Document) -> list[str]:
    """Only the names, so that nothing in the document can make us open a file."""
    reader = EntryReader(document, document.path)
    with _as_config_error(reader):
        entries = _take(list(keys.members(document.data, (), keys.TOP, reader.warn)), "mcp_servers")
    return list(map(str, entries.value)) if entries else []


def load_entry(config: Config, name: str, entry: Any) -> tuple[ServerConfig, tuple[str, ...]]:
    """One more server under `config`'s defaults, and the warnings about it."""
    reader = EntryReader(Document(entry), config.path)
    server = reader.server((name,), entry, config.defaults)
    return server, tuple(text for text in reader.warnings if text.startswith(name))


@contextlib.contextmanager
def _as_config_error(reader: EntryReader) -> Iterator[None]:
    try:
        yield
    except BadValue as bad:
        raise ConfigError("\n".join([reader.describe(bad), *reader.warnings])) from None


def _read(document: Document, reader: EntryReader, below: Config) -> Config:
    for path in sorted(document.repeated):
        if not any(path[:length] in document.repeated for length in range(1, len(path))):
            reader.warn(path, "this key is written more than once, and only the last counts.")
    members = list(keys.members(document.data, (), keys.TOP, reader.warn))
    entries, defaults = _take(members, "mcp_servers"), _take(members, "defaults")
    if entries is None and reader.warnings:
        raise BadValue((), 'there is no "mcpServers" object.')
    settings = reader.read(members, variables := Variables(os.environ))
    _settle_objects(settings, document)

    shared = (*below.defaults, dict(defaults.value)) if defaults else below.defaults
    servers = dict(below.servers)
    if entries:
        for name, entry in entries.value.items():
            servers[str(name)] = reader.server((*entries.path, str(name)), entry, shared)
    file = document.path and document.path.absolute()
    return attrs.evolve(
        below,
        servers=servers,
        defaults=shared,
        path=file,
        files=(*below.files, *filter(None, [file]), *reader.env_files),
        variables={**below.variables, **variables.used},
        warnings=(*below.warnings, *reader.warnings),
        **settings,
    )


def _settle_objects(settings: dict[str, Any], document: Document) -> None:
    if "resource_cache" in settings:
        settings["resource_cache"] = CacheConfig(**settings["resource_cache"])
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
