"""The settings, with their defaults. Durations are in seconds and sizes in bytes."""

import time
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Final, Literal, NamedTuple

import attrs
from msgspec import Struct

MAX_MESSAGE_SIZE: Final = 64 * 2**20


class ToolCall(Struct, frozen=True):
    """A call that mcpsup makes by itself, to a tool by the server's own name for it."""

    tool: str
    arguments: Mapping[str, Any] = {}
    key: str = "afterStart"  # by which a failure names it among the setup calls

    def __repr__(self) -> str:
        return f"ToolCall({self.tool!r})"  # the arguments may be passwords


class ToolOverride(Struct, frozen=True):
    """What the user has changed about one tool. None leaves a thing as it is."""

    name: str | None = None
    description: str | None = None
    arguments: Mapping[str, Any] = {}  # fixed
    timeout: float | None = None
    read_only: bool | None = None


Overrides = Mapping[str, ToolOverride]  # by the server's own name for the tool


class KeyringEntry(NamedTuple):
    service: str
    username: str


class Secret(Struct, frozen=True):
    """One of `secrets`: where its value is to be fetched from. It never holds the value."""

    name: str
    id: str = ""  # the name with a digest of the source, since two files may share a name
    keyring: KeyringEntry | None = None
    command: tuple[str, ...] = ()
    folder: str = ""  # of the command
    variables: Mapping[str, str] = {}  # that were expanded in it
    file: Path | None = None
    problem: str | None = None
    is_invalid: bool = False  # as for a `Problem`

    def __repr__(self) -> str:
        return f"Secret({self.name!r})"  # a command's arguments may be passwords


class Sandbox(Struct, frozen=True):
    """What a server may reach. A relative path starts from the project's folder."""

    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    network: bool = False
    deny_read: tuple[str, ...] = ()
    deny_write: tuple[str, ...] = ()
    own_files: tuple[str, ...] = ()  # not a key: the config's, which it must not change
    is_default: bool = False  # not a key: it is all from `defaults`

    @property
    def rules(self) -> tuple[object, ...]:
        return self.read, self.write, self.network, self.deny_read, self.deny_write


@attrs.frozen(kw_only=True)
class RestartConfig:
    policy: Literal["always", "on-failure", "never"] = "always"
    backoff: float = 0.25
    max_backoff: float = 30
    max_restarts: int = 5
    window: float = 60
    cooldown: float = 30
    notice: bool = True
    overlap: bool = False
    fallback: bool = True
    on_error: tuple[str, ...] = ()


@attrs.frozen(kw_only=True)
class HealthConfig:
    interval: float = 15
    timeout: float = 10
    failures: int = 2
    tool: ToolCall | None = None


@attrs.frozen(kw_only=True)
class AuthConfig:
    flow: Literal["client_credentials", "password", "authorization_code"] = "authorization_code"
    token_url: str = ""
    authorization_url: str = ""
    client_id: str = ""
    client_secret: str = attrs.field(default="", repr=False)
    client_auth_method: Literal["", "body", "basic"] = ""
    client_metadata_url: str = ""
    redirect_uri: str = ""
    username: str = ""
    password: str = attrs.field(default="", repr=False)
    scope: str = ""
    audience: str = ""
    resource: str | Literal[False] = ""  # False leaves the parameter out
    extra: Mapping[str, str] = attrs.field(factory=dict, repr=False)


@attrs.frozen(kw_only=True)
class AuditConfig:
    path: Path
    arguments: bool = False
    output_chars: int = 0


@attrs.frozen(kw_only=True)
class CacheConfig:
    max_entries: int = 1024
    max_size: int = 32 * 2**20


@attrs.frozen
class Problem:
    """Why an entry cannot be started."""

    message: str
    # False if the entry is well written and the machine lacks something, such as a variable.
    invalid: bool = True
    confines: bool = False  # a rule is in doubt, so not even a server that is running may go on


@attrs.frozen(kw_only=True)
class ServerConfig:
    """One entry of `mcpServers`, with defaults applied and variables expanded."""

    name: str
    problem: Problem | None = None
    file: Path | None = attrs.field(default=None, eq=False)  # where it is written
    disabled: bool = False
    untrusted: bool = False
    in_memory: Any = attrs.field(default=None, repr=False)  # a `mcpsup.testing.Server`
    is_guest: bool = False  # not a key: it connects to a process that another child has started
    start: Literal["eager", "lazy", "manual"] = "eager"
    idle_stop: float | None = None
    standby: bool = False
    max_memory: int | None = None
    replicas: int = 1
    watch: tuple[str, ...] = ()
    after_start: tuple[ToolCall, ...] = ()
    restore_tools: tuple[str, ...] = ()

    command: str = ""
    args: tuple[str, ...] = attrs.field(default=(), repr=False)
    env: Mapping[str, str] = attrs.field(factory=dict, repr=False)
    cwd: str = ""
    inherit_env: bool | tuple[str, ...] = False
    kill_mode: Literal["group", "tree"] = "group"
    sandbox: Sandbox | Literal[False] | None = None  # False if it was switched off
    # The variables that were expanded in this entry, so that their values can be kept out of logs.
    variables: Mapping[str, str] = attrs.field(factory=dict, repr=False)
    # Those that it has placeholders for. `placeholders.py` explains the other two.
    secrets: tuple[Secret, ...] = ()
    secret_values: Mapping[str, str] = attrs.field(factory=dict, repr=False)
    filled_from: "ServerConfig | None" = attrs.field(default=None, eq=False, repr=False)

    url: str = attrs.field(default="", repr=False)
    # Empty for a URL that is tried as Streamable HTTP and then as the old HTTP+SSE.
    type: Literal["", "stdio", "http", "sse", "ws"] = ""
    headers: Mapping[str, str] = attrs.field(factory=dict, repr=False)
    auth: AuthConfig | None = None
    proxy: str = attrs.field(default="", repr=False)
    ca_file: str = ""

    stateful: bool = False
    protocol: str = "auto"  # or "legacy", "modern", or one of `revisions.SUPPORTED`
    timeout: float = 120
    max_timeout: float = 3600
    connect_timeout: float = 60
    stop_timeout: float = 2
    before_stop: str = ""
    forward_cancel: bool = True
    restart: RestartConfig = RestartConfig()
    health: HealthConfig = HealthConfig()
    replay: Literal["readOnly", "idempotent", "never"] = "readOnly"
    replay_tools: tuple[str, ...] = ()

    max_concurrency: int = 256
    max_queue: int = 1024
    max_message_size: int = MAX_MESSAGE_SIZE

    prefix: str = attrs.Factory(lambda self: self.name, takes_self=True)
    allow_tools: tuple[str, ...] | None = None
    deny_tools: tuple[str, ...] = ()
    tool_overrides: Overrides = attrs.field(factory=dict, repr=False)
    tool_names: Mapping[str, str] = attrs.field(factory=dict)  # not a key: see `tool_name`
    expose_instructions: bool = True
    progressive: bool = False
    always_load: tuple[str, ...] = ()
    resource_ttl: float = 0
    max_result_chars: int | None = None
    prompts_as_tools: bool | None = None

    def tool_name(self, own: str) -> str:
        """What a tool goes by under `toolOverrides`, before any prefix."""
        return self.tool_names.get(own, own)

    def own_tool_name(self, name: str) -> str:
        """The server's own name for the tool that goes by this one."""
        return next((own for own, new in self.tool_names.items() if new == name), name)

    def fixed_arguments(self, own: str) -> Mapping[str, Any]:
        return override.arguments if (override := self.tool_overrides.get(own)) else {}

    @property
    def unfilled(self) -> "ServerConfig":
        """Without the values of its secrets, for whatever names a file or is written to one."""
        return self.filled_from or self

    @property
    def longest_timeout(self) -> float:
        """Of any of its tools."""
        return max([self.timeout, *(one.timeout or 0 for one in self.tool_overrides.values())])

    @property
    def is_off(self) -> bool:
        return self.disabled or self.untrusted

    @property
    def is_remote(self) -> bool:
        """Whether it has no process of ours."""
        return bool(self.url and not self.command)

    @property
    def is_local_http(self) -> bool:
        """Whether `command` starts a process that is reached at `url`. There can be only one."""
        return bool(self.command and self.url)

    @property
    def launch(self) -> tuple[object, ...]:
        """The settings that a running process or connection cannot take on."""
        process = self.command, self.args, dict(self.env), self.cwd, self.inherit_env
        remote = self.url, self.type, dict(self.headers), self.proxy, self.ca_file
        both = self.protocol, self.stateful, self.kill_mode, self.max_message_size
        return (
            self.problem,
            self.in_memory,
            *process,
            *remote,
            self.auth and attrs.astuple(self.auth),
            *both,
            self.after_start,
            (*self.sandbox.rules, self.sandbox.own_files) if self.sandbox else None,
            tuple(one.id for one in self.secrets),
        )


@attrs.frozen(kw_only=True)
class ProjectFile:
    """A discovered `.mcp.json`, as it was read."""

    path: Path
    text: str = attrs.field(repr=False)
    trusted: bool
    home: Path | None = None  # where its trust is recorded, if that is a host's own state folder


@attrs.frozen
class Defaults:
    """One file's, as written."""

    folder: Path  # where its relative paths start
    values: Mapping[str, Any]
    path: tuple[str, ...] = ("defaults",)  # where the file has them
    problem: Problem | None = None  # of every server that they apply to


@attrs.frozen(kw_only=True)
class Config:
    """A whole config, as `load_config` returns it."""

    servers: Mapping[str, ServerConfig] = attrs.field(factory=dict)
    name_template: str = "{server}__{name}"
    max_name_length: int = 48
    name_collisions: Literal["hash", "error"] = "hash"
    startup_wait: float = 8
    roots: tuple[str, ...] | None = None
    audit_log: AuditConfig | None = None
    resource_cache: CacheConfig = CacheConfig()
    saved_catalog: bool = True
    secrets: Mapping[str, Secret] = attrs.field(factory=dict)

    warnings: tuple[str, ...] = ()
    path: Path | None = None
    dialect: str | None = None  # only if it was asked for
    is_selection: bool = False  # `--only` has left some servers out
    is_one_shot: bool = False  # its servers run for one command only
    workspace: Path | None = None  # likewise: the project that another host's file is read for
    project_dir: Path | None = None  # only if it was discovered
    project_file: ProjectFile | None = None
    home: Path | None = None  # a host's own state folder, if it was read for one
    files: tuple[Path, ...] = ()  # all whose change, or appearance, would change this
    variables: frozenset[str] = frozenset()  # all that it refers to, whether set or not
    read_at: float = attrs.field(factory=time.time, eq=False, repr=False)
    # For the servers that are added later.
    defaults: tuple[Defaults, ...] = attrs.field(default=(), repr=False)

    @cached_property
    def max_request_size(self) -> int:
        """The limit on one message from a client."""
        return max([MAX_MESSAGE_SIZE, *(one.max_message_size for one in self.servers.values())])
