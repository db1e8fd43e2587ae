"""Adding servers at run time, which several tasks may try at once for the same one."""

import contextlib
from collections.abc import Mapping
from typing import Any

import trio

from mcpsup.config.load import load_entry
from mcpsup.config.model import Config, ServerConfig
from mcpsup.errors import ConfigError
from mcpsup.routing.gateway import Gateway
from mcpsup.supervision.reload import placed
from mcpsup.text import quoted


class _AlreadyAdded(Exception):
    """The command has nothing to do."""


class ServerAdder:
    """The first caller for a name starts the server. Others with the same entry wait with it."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._under_way: dict[str, int] = {}  # how many callers, by name

    async def add(
        self, name: str, entry: Mapping[str, Any], *, wait: bool, expand: bool, exist_ok: bool
    ) -> None:
        gateway, warnings = self._gateway, list[str]()
        may_exist = exist_ok or name in self._under_way

        def read(current: Config) -> ServerConfig:
            config, found = load_entry(current, name, entry, expand=expand)
            if config.problem is not None:
                raise ConfigError("\n".join([config.problem.message, *found]))
            self._check_is_new(config, may_exist)
            warnings.extend(found)
            return config

        self._under_way[name] = self._under_way.get(name, 0) + 1
        try:
            is_ours = False
            with contextlib.suppress(_AlreadyAdded):
                await gateway.commands.add(read)
                is_ours = True
            for warning in warnings:
                gateway.warn(None, warning)
            if wait:
                await self._await_start(name, is_ours=is_ours)
        finally:
            if others := self._under_way.pop(name) - 1:
                self._under_way[name] = others

    async def _await_start(self, name: str, *, is_ours: bool) -> None:
        gateway = self._gateway
        deadline = trio.current_time() + gateway.servers.config.startup_wait
        await gateway.waits.started(name, deadline=deadline)
        if collisions := gateway.catalog.collisions(name):
            if is_ours:
                await gateway.commands.remove(name)
            raise ConfigError("\n".join(collisions))

    def _check_is_new(self, config: ServerConfig, may_exist: bool) -> None:
        table = self._gateway.servers
        if (existing := table.configs.get(config.name)) is None:
            return
        taken = f"there is already a server named {quoted(config.name)}"
        if existing != placed(config, table.folder, table.config, table.locks.paths):
            raise ConfigError(f"{taken}, with another entry. Remove it, or choose another name.")
        if may_exist or table.actor(config.name).is_first_start:
            raise _AlreadyAdded
        raise ConfigError(f"{taken}. To use that one, pass exist_ok=True.")
