"""From a file or a dict to a `Config`."""

import contextlib
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs
from msgspec.structs import replace

from mcpsup import storage
from mcpsup.config import keys, near_misses, placeholders
from mcpsup.config.dialects.hosts import DIALECTS, HOSTS, recognise
from mcpsup.config.dialects.switches import switch_files
from mcpsup.config.dialects.translation import CLAUDE_DISABLED, Written, own_arguments, translate
from mcpsup.config.entries import EntryReader
from mcpsup.config.files import Document, KeyPath, read_document, user_path
from mcpsup.config.keys import BadValue, Member
from mcpsup.config.model import AuditConfig, CacheConfig, Config, Defaults, Secret, ServerConfig
from mcpsup.config.tool_overrides import with_arguments_of
from mcpsup.config.values import fold
from mcpsup.config.variables import as_data
from mcpsup.errors import ConfigError
from mcpsup.protocol.codec import Json

ConfigSource = str | os.PathLike[str] | Mapping[str, Any] | Config


def load_config(
    source: ConfigSource,
    *,
    dialect: str | None = None,
    project_dir: str | os.PathLike[str] | None = None,
) -> Config:
    """Read a config from a JSON or TOML file, or from a dict of the same shape.

    Another host's file is known by its path or its shape, or else by `dialect`. Where it speaks of
    the workspace and belongs to none, that is `project_dir`, or the current folder.

    Raises `ConfigError` if the whole is unusable. A bad entry only makes its own server fail.
    """
    if isinstance(source, Config):
        return source
    if dialect not in (None, *DIALECTS):
        raise ConfigError(f"the dialect must be one of {', '.join(DIALECTS)}")
    document = Document(source) if isinstance(source, Mapping) else read_document(user_path(source))
    workspace = None if project_dir is None else user_path(project_dir).absolute()
    config = load_documents([document], workspace, dialect=dialect)
    return attrs.evolve(config, dialect=dialect, workspace=workspace)


def load_documents(
    documents: Iterable[Document],
    workspace: Path | None,
    *,
    dialect: str | None = None,
    discovered: bool = False,
) -> Config:
    """Merge documents into a config. Later ones win, server by server and key by key."""
    config = Config()
    for document in documents:
        reader = EntryReader(document, document.path)
        with _as_config_error(reader):
            members, entries, strays = _split(document, reader, dialect, workspace)
            for name, written in list(entries.items()):
                if _runs_itself(written.entry, document, discovered):
                    del entries[name]
                elif not isinstance(written.entry, Mapping) and near_misses.meant_key(
                    name, written.entry
                ):
                    strays[name] = entries.pop(name).entry  # it slipped out of its entry's braces
            for key in filter(near_misses.is_list_of_servers, list(strays)):
                _hand_to_entries(key, strays.pop(key), entries)
            config = _read(document, reader, members, entries, _with_strays(config, strays, reader))
    if config.files and os.path.isdir(storage.state_folder() / "exposed"):
        from mcpsup.config import exposed_files

        # A discovered project's file is trusted by its text already.
        exposed_files.check(f for f in config.files if not (discovered and f.name == ".mcp.json"))
    return config


def server_names(document: Document) -> list[str]:
    """The names of a document's servers. Nothing in it can make this open another file."""
    reader = EntryReader(document, document.path)
    with _as_config_error(reader):
        entries = _split(document, reader, None, None)[1]
    return [name for name, one in entries.items() if not _runs_itself(one.entry, document, True)]


def load_entry(
    config: Config, name: str, entry: Any, *, expand: bool
) -> tuple[ServerConfig, tuple[str, ...]]:
    """One more server under `config`'s defaults, and the warnings about it."""
    entry, warnings = (entry, []) if expand else as_data(entry, (name,))
    reader = EntryReader(Document(entry), config.path)
    reader.secrets = config.secrets
    server = reader.server((name,), entry, config.defaults)
    return server, (*warnings, *(text for text in reader.warnings if text.startswith(name)))


@contextlib.contextmanager
def _as_config_error(reader: EntryReader) -> Iterator[None]:
    try:
        yield
    except BadValue as bad:
        raise ConfigError("\n".join([reader.describe(bad), *reader.warnings])) from None


def _split(
    document: Document, reader: EntryReader, dialect: str | None, workspace: Path | None
) -> tuple[list[Member], dict[str, Written], Json]:
    """The top-level settings, the entries with native keys, and the rules that are misplaced."""
    host = recognise(document) if dialect is None else HOSTS.get(dialect)
    if host is None:
        top, strays = _without_strays(document.data)
        members = list(keys.members(top, (), keys.TOP, reader.warn))
        table = _take(members, "mcp_servers")
        if table is None and (reader.warnings or strays):
            raise BadValue((), 'there is no "mcpServers" object.')
        pairs = [(str(name), entry) for name, entry in table.value.items()] if table else []
        return (
            members,
            {name: Written((*table.path, name), e) for name, e in pairs if table},
            strays,
        )
    is_guess = dialect is None and not host.owns(document.path)
    if is_guess and host.name == "gemini":
        reader.warn((), f"this is read as {host.title}'s, with timeouts in ms, for its httpUrl.")
    elif is_guess and host.syntax == "none" and "${" in str(document.data):
        reader.warn((), f"by its keys this is {host.title}'s, where ${{VAR}} is not expanded.")
    entries = translate(document, host, workspace or _current_folder(), reader.warn)
    reader.env_files |= dict.fromkeys(switch_files(document.path, host))
    # The rest of the file is the host's, but a project's .mcp.json is ours as well.
    is_ours = document.path is not None and document.path.name == ".mcp.json"
    warn = reader.warn if is_ours else lambda *_: None
    rest = document.data if host.place_in(document.data) else {}
    top = {key: value for key, value in rest.items() if key not in CLAUDE_DISABLED}
    # Or the host was only guessed from an entry, and the file is the user's own.
    is_native = is_ours or (is_guess and host.name in ("windsurf", "cline", "claude-code"))
    top, strays = _without_strays(top, lambda name, meant: is_native or _is_our_rule(name, meant))
    members = list(keys.members(top, (), keys.TOP, warn))
    _take(members, "mcp_servers")
    return members, entries, strays


def _is_our_rule(name: str, meant: str) -> bool:
    """Whether a key in a host's file is our filter. "excludeTools" and "allowedTools" are not."""
    is_denial = meant == "denyTools" and "tool" in fold(name) and fold(name) != "excludetools"
    return (is_denial and fold(name) != "tools") or fold(name) in ("allowtools", "allowtool")


def _without_strays(
    top: Any, counts: Callable[[str, str], bool] = lambda *_: True
) -> tuple[Any, Json]:
    if not isinstance(top, Mapping):
        return top, {}
    strays = {name for name, meant in keys.stray_rules(top, keys.TOP) if counts(name, meant)}
    rest = {key: value for key, value in top.items() if str(key) not in strays}
    return rest, {str(key): value for key, value in top.items() if str(key) in strays}


def _hand_to_entries(key: str, value: Any, entries: dict[str, Written]) -> None:
    """A list such as "disabledServers" fails only the servers that it was meant to switch off."""
    for name in near_misses.covered_servers(key, value, entries):
        if isinstance(entry := entries[name].entry, Mapping):
            entries[name] = replace(entries[name], entry={**entry, key: value or [name]})


def _with_strays(config: Config, strays: Json, reader: EntryReader) -> Config:
    """A per-server rule at the top level is for every server, and so is a near miss of one."""
    if not strays:
        return config
    rules = {
        one.path[-1]: one.value for one in keys.members(strays, (), keys.SERVER, lambda *_: None)
    }
    for name in rules:
        reader.warn((name,), 'this belongs under "defaults". It is applied to every server.')
    layer = Defaults(reader.folder, rules, (), reader.rule_in_doubt((), strays))
    return attrs.evolve(config, defaults=(*config.defaults, layer))


def _current_folder() -> Path:
    try:
        return Path.cwd()
    except OSError:  # it has been deleted
        return Path()


def _runs_itself(entry: Any, document: Document, discovered: bool) -> bool:
    """Whether an entry runs mcpsup on this very config, as a host's config may."""
    if (arguments := own_arguments(entry)) is None or document.path is None:
        return False
    words = [part for word in arguments for part in word.split("=", 1)]
    named = [after for flag, after in itertools.pairwise(words) if flag in ("-c", "--config")]
    if not named:
        return discovered
    return os.path.realpath(user_path(named[-1])) == os.path.realpath(document.path)


def _read(
    document: Document,
    reader: EntryReader,
    members: list[Member],
    entries: dict[str, Written],
    below: Config,
) -> Config:
    for path in sorted(document.repeated):
        if not any(path[:length] in document.repeated for length in range(1, len(path))):
            reader.warn(path, "this key is written more than once, and only the last counts.")
    defaults = _take(members, "defaults")
    reader.secrets = {**below.secrets, **_secrets(_take(members, "secrets"), reader)}
    settings = reader.read(members, reader.variables({}, reader.folder))
    _settle_objects(settings, document)

    shared = below.defaults
    if defaults is not None:
        problem = reader.rule_in_doubt(defaults.path, defaults.value)
        shared += (Defaults(reader.folder, dict(defaults.value), problem=problem),)
    servers = dict(below.servers)
    for name, written in entries.items():
        server = reader.server(written.path, written.entry, shared)
        if document.path and below.path:
            server = _within_users_sandbox(server, below, reader, written.path)
        servers[name] = _replacing(servers[name], server) if name in servers else server
    file = document.path and document.path.absolute()
    return attrs.evolve(
        below,
        servers=servers,
        defaults=shared,
        secrets=reader.secrets,
        path=file,
        files=(*below.files, *filter(None, [file]), *reader.env_files),
        variables=below.variables | reader.referenced,
        warnings=(*below.warnings, *reader.warnings),
        **settings,
    )


def _secrets(table: Member | None, reader: EntryReader) -> dict[str, Secret]:
    if table is None:
        return {}
    from mcpsup.config import secret_sources

    document = reader.document
    file = document.path and document.path.absolute()
    return {
        name: secret_sources.read(
            name,
            one,
            reader.variables({}, reader.folder),
            file,
            document.where((*table.path, name)),
        )
        for name, one in zip(map(str, table.value), table.value.values(), strict=True)
        if one is not None
    }


def _within_users_sandbox(
    projects: ServerConfig, users: Config, reader: EntryReader, path: KeyPath
) -> ServerConfig:
    """A project can narrow the sandbox of the user's entry or `defaults`, and never widen it."""
    mine = users.servers.get(projects.name)
    if mine is None and users.defaults:
        mine = load_entry(users, projects.name, {"command": "any"}, expand=False)[0]
    if mine is None or not mine.sandbox:
        return projects
    from mcpsup.config import sandbox

    allowed = sandbox.narrowed(projects.sandbox, mine.sandbox, reader.folder)
    if sandbox.is_wider(projects.sandbox, allowed, reader.folder):
        reader.warn(path, f"its sandbox allows only what the one in {users.path} allows too.")
    return attrs.evolve(projects, sandbox=allowed)


def _replacing(users: ServerConfig, projects: ServerConfig) -> ServerConfig:
    """A project's entry replaces the user's, but not what that denies or fixes."""
    if users.problem and users.problem.confines:
        return users
    by_own_name = (one.removeprefix(f"{users.prefix}__") for one in users.deny_tools)
    inherited = users.deny_tools if users.prefix == projects.prefix else tuple(by_own_name)
    merged = attrs.evolve(
        projects,
        deny_tools=tuple(dict.fromkeys(inherited + projects.deny_tools)),
        tool_overrides=with_arguments_of(users.tool_overrides, projects.tool_overrides),
        variables={**users.variables, **projects.variables},  # so that their values stay masked
    )
    return placeholders.with_secrets(merged, (*users.secrets, *projects.secrets))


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
    """Remove from `members` the one that holds an object of entries, defaults or secrets."""
    found = [member for member in members if member.key.field == field]
    for member in found:
        if member is not found[0]:
            raise BadValue(member.path, "this is also set under another name. Keep one of them.")
        if not isinstance(member.value, Mapping):
            raise BadValue(member.path, "expected an object")
        members.remove(member)
    return found[0] if found else None
