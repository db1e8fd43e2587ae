"""The settings, with their defaults. Durations are in seconds and sizes in bytes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import attrs


@attrs.frozen(kw_only=True)
class RestartConfig:
    policy: Literal["always", "on-failure", "never"] = "always"
    backoff: float = 0.25
    max_backoff: float = 30
    max_restarts: int = 5
    window: float = 60
    cooldown: float = 30
    notice: bool = True


@attrs.frozen(kw_only=True)
class HealthConfig:
    interval: float = 15
    timeout: float = 10
    failures: int = 2


@attrs.frozen
class Problem:
    """Why an entry cannot be started."""

    message: str
    # False if the entry is well written and the machine lacks something, such as a variable.
    invalid: bool = True


@attrs.frozen(kw_only=True)
class ServerConfig:
    """One entry of `mcpServers`, with defaults applied and variables expanded."""

    name: str
    problem: Problem | None = None
    disabled: bool = False

    command: str = ""
    args: tuple[str, ...] = attrs.field(default=(), repr=False)
    env: Mapping[str, str] = attrs.field(factory=dict, repr=False)
    cwd: str = ""
    inherit_env: bool | tuple[str, ...] = False
    kill_mode: Literal["group", "tree"] = "group"
    # The variables that were expanded in this entry, so that their values can be kept out of logs.
    variables: Mapping[str, str] = attrs.field(factory=dict, repr=False)

    protocol: Literal["auto", "legacy", "modern"] = "auto"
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
    max_message_size: int = 64 * 2**20

    prefix: str = attrs.Factory(lambda self: self.name, takes_self=True)
    allow_tools: tuple[str, ...] | None = None
    deny_tools: tuple[str, ...] = ()
    expose_instructions: bool = True


@attrs.frozen(kw_only=True)
class Config:
    """A whole config, as `load_config` returns it."""

    servers: Mapping[str, ServerConfig] = attrs.field(factory=dict)
    name_template: str = "{server}__{name}"
    max_name_length: int = 48
    startup_wait: float = 8
    roots: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    path: Path | None = None
    # As written, for the servers that are added later.
    defaults: Mapping[str, Any] = attrs.field(factory=dict, repr=False)
