"""Every key that a config may hold, and sorting an object's members by them."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Final

from msgspec import Struct

from mcpsup.config import error_patterns, near_misses, tool_calls, tool_overrides, values
from mcpsup.config.files import KeyPath
from mcpsup.config.values import Reader, choice, fold, whole
from mcpsup.protocol import revisions
from mcpsup.text import suggestion


class BadValue(Exception):
    """A config's value cannot be used. `path` says where it is."""

    def __init__(
        self, path: KeyPath, reason: str, *, invalid: bool = True, confines: bool = False
    ) -> None:
        super().__init__(reason)
        self.path = path
        self.invalid = invalid
        self.confines = confines  # it is about a rule that is meant to keep a tool from running


class Key(Struct, frozen=True):
    """One setting: the field that it fills, the reader of its value, and its spellings."""

    field: str
    read: Reader
    spellings: tuple[str, ...]


class Member(Struct, frozen=True):
    """A key as one config wrote it, with its value still unread."""

    key: Key
    path: KeyPath
    value: Any


def _key(field: str, read: Reader, *aliases: str) -> Key:
    first, *rest = field.split("_")
    return Key(field, read, (first + "".join(map(str.title, rest)), *aliases))


def _unread(value: Any) -> Any:
    return value


TOP: Final = (
    _key("mcp_servers", _unread),
    _key("defaults", _unread),
    _key("secrets", _unread),
    _key("name_template", values.name_template),
    _key("max_name_length", whole(16)),
    _key("name_collisions", choice("hash", "error")),
    _key("startup_wait", values.duration),
    _key("roots", values.words),
    _key("audit_log", _unread),
    _key("resource_cache", _unread),
    _key("saved_catalog", values.flag),
)

SERVER: Final = (
    _key("command", values.word),
    _key("args", values.texts),
    _key("env", values.environment),
    _key("env_file", values.word),
    _key("cwd", values.word),
    _key("inherit_env", values.flag_or_words),
    _key("url", values.url("http", "https", "ws", "wss")),
    _key("type", values.transport, "transport"),
    _key("headers", values.headers),
    _key("auth", _unread),
    _key("scope", values.scope),
    _key("proxy", values.url("http", "https")),
    _key("ca_file", values.word),
    _key("stateful", values.flag),
    _key("protocol", choice("auto", "legacy", "modern", *revisions.SUPPORTED)),
    _key("disabled", values.flag),
    Key("disabled", lambda value: not values.flag(value), ("enabled",)),
    _key("start", choice("eager", "lazy", "manual")),
    _key("idle_stop", values.or_off(values.positive_duration)),
    _key("standby", values.flag),
    _key("max_memory", values.or_off(values.size)),
    _key("replicas", whole(1)),
    _key("watch", values.words),
    _key("after_start", tool_calls.read_list),
    _key("restore_tools", values.words),
    Key("start", lambda value: "eager" if values.flag(value) else "manual", ("autoConnect",)),
    _key("timeout", values.positive_duration, "requestTimeout"),
    _key("max_timeout", values.positive_duration),
    _key("connect_timeout", values.positive_duration),
    _key("stop_timeout", values.duration),
    _key("restart", _unread),
    _key("health", _unread),
    _key("replay", choice("readOnly", "idempotent", "never")),
    _key("replay_tools", values.words),
    _key("max_concurrency", whole(1)),
    _key("max_queue", whole(0)),
    _key("max_message_size", values.size),
    _key("allow_tools", values.words, "allowedTools", "includeTools", "enabledTools"),
    _key(
        "deny_tools",
        values.separated_words,
        *("deniedTools", "disallowedTools", "blockedTools", "excludeTools", "disabledTools"),
    ),
    _key("tool_overrides", tool_overrides.read),
    _key("prefix", values.text, "toolNamePrefix"),
    _key("expose_instructions", values.flag),
    _key("progressive", values.flag),
    _key("always_load", values.all_or_words),
    _key("resource_ttl", values.duration),
    _key("max_result_chars", whole(1)),
    _key("prompts_as_tools", values.flag),
    _key("forward_cancel", values.flag),
    _key("before_stop", values.word),
    _key("kill_mode", choice("group", "tree")),
    _key("sandbox", _unread),
    _key("sandbox_enabled", values.flag),
)

SANDBOX: Final = (
    _key("read", values.words),
    _key("write", values.words),
    _key("network", values.flag),
    _key("deny_read", values.words),
    _key("deny_write", values.words),
)

RESTART: Final = (
    _key("policy", choice("always", "on-failure", "never")),
    _key("backoff", values.duration),
    _key("max_backoff", values.duration),
    _key("max_restarts", whole(0)),
    _key("window", values.positive_duration),
    _key("cooldown", values.positive_duration),
    _key("notice", values.flag),
    _key("overlap", values.flag),
    _key("fallback", values.flag),
    _key("on_error", error_patterns.read),
)

HEALTH: Final = (
    _key("interval", values.positive_duration),
    _key("timeout", values.positive_duration),
    _key("failures", whole(1)),
    _key("tool", tool_calls.read_one),
)

_web_address: Final = values.url("http", "https")

AUTH: Final = (
    _key("flow", choice("client_credentials", "password", "authorization_code")),
    _key("token_url", _web_address),
    _key("authorization_url", _web_address),
    _key("client_id", values.text),
    _key("client_secret", values.text),
    _key("client_auth_method", choice("body", "basic")),
    _key("client_metadata_url", values.url("https")),
    _key("redirect_uri", values.loopback_url),
    _key("username", values.text),
    _key("password", values.text),
    _key("scope", values.scope, "scopes"),
    _key("audience", values.word),
    _key("resource", values.word_or_false),
    _key("extra", values.environment),
)

AUDIT: Final = (
    _key("path", values.word),
    _key("arguments", values.flag),
    _key("output_chars", whole(0)),
)

CACHE: Final = (_key("max_entries", whole(0)), _key("max_size", values.size))

# The keys that hold an object, and the member for which plain text there is short.
NESTED: Final = {
    "restart": (RESTART, "policy"),
    "health": (HEALTH, None),
    "auth": (AUTH, None),
    "sandbox": (SANDBOX, None),
    "audit_log": (AUDIT, "path"),
    "resource_cache": (CACHE, None),
}

# Keys for editors and readers, and other hosts' approval settings: none of them filters a tool.
_IGNORED: Final = {"$schema", "description", "autoapprove", "alwaysallow", "trust"}


def stray_rules(table: Mapping[Any, Any], keys: tuple[Key, ...]) -> Iterator[tuple[str, str]]:
    """Each unknown key that looks meant to confine a server, with the key that it resembles."""
    known = {fold(spelling) for key in keys for spelling in key.spellings} | _IGNORED
    for name, value in table.items():
        if fold(str(name)) not in known and (meant := near_misses.meant_key(str(name), value)):
            yield str(name), meant


def members(
    table: Any, path: KeyPath, keys: tuple[Key, ...], warn: Callable[[KeyPath, str], None]
) -> Iterator[Member]:
    """The known members of an object. A null one counts as absent, as does an empty place."""
    if not isinstance(table, Mapping):
        raise BadValue(path, "expected an object")
    known = {fold(spelling): key for key in keys for spelling in key.spellings}
    for written, value in table.items():
        name = str(written)
        if key := known.get(fold(name)):
            if value is not None and not (value == "" and key.field in ("cwd", "url", "command")):
                yield Member(key, (*path, name), value)
        elif fold(name) not in _IGNORED:
            spellings = [spelling for key in keys for spelling in key.spellings]
            advice = _right_place(name, keys) or suggestion(name, spellings, limit=1)
            warn((*path, name), f"unknown key, ignored.{advice}")


def _right_place(name: str, keys: tuple[Key, ...]) -> str:
    """For a key that belongs one level deeper."""
    if keys is HEALTH and fold(name) == "arguments":
        return ' Write "tool": {"tool": "NAME", "arguments": {...}}.'
    for outer, inner in (("restart", RESTART), ("health", HEALTH)) if keys is SERVER else ():
        for spelling in (key.spellings[0] for key in inner):
            if fold(name) in (fold(spelling), fold(f"{outer}.{spelling}")):
                return f' Write "{outer}": {{"{spelling}": ...}}.'
    return ""
