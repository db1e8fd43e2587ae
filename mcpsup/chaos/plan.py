"""What a chaos run is to do, to which servers, and with what settings."""

import json
from collections.abc import Collection, Sequence
from typing import Any

import attrs

from mcpsup.catalog.names import Naming
from mcpsup.chaos.faults import FAULTS
from mcpsup.chaos.history import Fault
from mcpsup.chaos.markers import PLACEHOLDER
from mcpsup.config.model import Config, ServerConfig
from mcpsup.errors import ConfigError
from mcpsup.protocol.codec import Json
from mcpsup.text import printable, quoted


@attrs.frozen(kw_only=True)
class Plan:
    """The calls to make and the faults to inject in one run."""

    calls: Sequence[tuple[str, Json]] = ()
    first_calls: Sequence[tuple[str, Json]] = ()  # made once, before the others and any fault
    verify: Sequence[tuple[str, Json]] = ()  # made after healing, to read the markers back
    duration: float = 30
    seed: int = 0
    faults: Sequence[str] = FAULTS
    script: Sequence[Fault] = ()  # in place of random faults, with times from the start
    callers: int = 2  # for each tool

    def __attrs_post_init__(self) -> None:
        if self.verify and not any(has_marker(arguments) for _, arguments in self.calls):
            example = """--call notes__add '{"text": "{id}"}'"""
            raise ConfigError(
                f"--verify has nothing to look for. Put {{id}} in a write, as in {example}"
            )
        if any(has_marker(arguments) for _, arguments in self.verify):
            raise ConfigError(
                "{id} belongs in a --call. Give --verify a tool that shows all writes at once."
            )

    def may_inject(self, server: str, kinds: Collection[str]) -> bool:
        """Whether one of these faults is asked for. A short run may not get to it."""
        scripted = [one.kind for one in self.script if one.server == server]
        return any(kind in kinds for kind in (scripted if self.script else self.faults))


def has_marker(arguments: Json) -> bool:
    return PLACEHOLDER in json.dumps(arguments)


def servers_for(config: Config, plan: Plan) -> dict[str, ServerConfig]:
    every, naming = config.servers.values(), Naming.of(config)
    chosen = [one for one in every if not _why_left_out(one)]
    if problems := [one.problem.message for one in chosen if one.problem]:
        raise ConfigError("\n".join(problems))
    if not chosen:
        reasons = map(_why_left_out, every)
        raise ConfigError("\n".join(["this config has no server that starts by itself", *reasons]))
    for tool, _ in (*plan.calls, *plan.verify):
        owners = [one for one in every if naming.could_expose(one, tool)]
        if owners and all(map(_why_left_out, owners)):
            raise ConfigError(f"{quoted(tool)} cannot be called. {_why_left_out(owners[0])}")
    return {one.name: _with_short_timings(one) for one in chosen}


def _why_left_out(server: ServerConfig) -> str:
    if server.untrusted:
        return f"{printable(server.name)} is not trusted. To look at it, run: mcpsup trust"
    if server.disabled or server.start == "manual":
        return f"{printable(server.name)} is {'disabled' if server.disabled else 'manual'}."
    return ""


def _with_short_timings(config: ServerConfig) -> ServerConfig:
    """Shorten the timings that are at their defaults, which are too slow for a run of seconds."""
    usual = ServerConfig(name="")

    def quicker(own: Any, default: Any, **quick: float) -> Any:
        unset = {k: v for k, v in quick.items() if getattr(own, k) == getattr(default, k)}
        return attrs.evolve(own, **unset)

    timeout = 10 if config.timeout == usual.timeout else config.timeout
    return attrs.evolve(
        config,
        health=quicker(config.health, usual.health, interval=0.5, timeout=1),
        restart=quicker(
            config.restart, usual.restart, max_restarts=1000, max_backoff=1, cooldown=1
        ),
        timeout=timeout,
        max_timeout=3 * timeout if config.max_timeout == usual.max_timeout else config.max_timeout,
        start="eager",
        idle_stop=None,
        before_stop="",  # no tool is called that the user has not named
    )
