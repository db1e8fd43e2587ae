"""What the catalog and the config say of a call now, which may be long after it was routed."""

from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path

from msgspec import Struct

from mcpsup.catalog import filters, overrides
from mcpsup.catalog.catalog import Catalog
from mcpsup.catalog.patterns import matches
from mcpsup.catalog.server_catalog import Entry
from mcpsup.config import placeholders
from mcpsup.config.model import ServerConfig
from mcpsup.protocol.codec import Json
from mcpsup.protocol.revisions import TOOLS, Era, Kind
from mcpsup.supervision import replay
from mcpsup.supervision.call import Call
from mcpsup.supervision.caller import Client
from mcpsup.supervision.lock.locks import Locks
from mcpsup.text import quoted


class ProcessAtStart(Struct, frozen=True):
    """A process that has yet to get its first call from a client."""

    server: str
    pid: int | None
    # Takes a tool, its arguments, and whether an `isError` result is to be raised.
    call_tool: Callable[[str, Json, bool], Awaitable[Json]]


OnStart = Callable[[ProcessAtStart], Awaitable[None]]


class ServerPolicy(Struct, frozen=True):
    """What mcpsup assumes of its servers. The defaults suit any server that it does not know."""

    is_repeatable: Callable[[ServerConfig, str, Entry], bool] = replay.is_repeatable
    # Whether a name that the server has not listed is sent to it all the same.
    passes_unknown_names: bool = False
    # Whether the server ends each call that it has read in time, and answers probes meanwhile.
    times_own_calls: bool = False
    # Whether the server is sure to speak its client's era, whichever that is.
    has_both_eras: bool = False
    # What each of their processes needs before it can serve, besides what the config says.
    on_start: OnStart | None = None
    # Says how the user can start the server of that name, if there is a way.
    how_to_start: Callable[[str], str] | None = None
    # Whether idempotency keys are left to the server.
    keeps_keys: bool = False
    # The lock file of all servers, or whether to look for one beside each file of the config.
    lock: Path | bool = True
    # Whether commands can reach this supervisor by its pid.
    has_control: bool = False


class SendRules(Struct, frozen=True):
    """Reads the dispatcher's catalog and configs for a queue."""

    _catalog: Catalog
    _configs: Mapping[str, ServerConfig]
    _policy: ServerPolicy
    # Gives entries as they are listed to one client, by a server that runs more than once.
    _as_listed: Callable[[Kind, list[Entry], Era, Client], list[Entry]]
    locks: Locks

    def is_repeatable(self, call: Call) -> bool:
        kind, route = call.request.kind, call.route
        if kind is None or (config := self._configs.get(route.server)) is None:
            return False
        if (entry := self._catalog.find(kind, route.name, route.server)) is None:
            return False
        listed = [entry, *self._as_listed(kind, [entry], call.request.era, call.request.client)]
        return all(self._policy.is_repeatable(config, call.request.method, one) for one in listed)

    def is_setup_tool(self, config: ServerConfig, tool: str) -> bool:
        patterns = config.restore_tools
        return bool(patterns) and matches(patterns, *self._catalog.naming.spellings(config, tool))

    def allows(self, config: ServerConfig, tool: str) -> bool:
        """Whether the filters now let a tool through, which the server need not have listed yet."""
        config = self._configs.get(config.name, config)
        if config.allow_tools is None and not config.deny_tools:
            return True
        tools = {**self.listed_tools(config.name), tool: {}}
        return tool in filters.filtered(config, self._catalog.naming, tools)[0]

    def with_fixed_arguments(self, config: ServerConfig, tool: str, params: Json) -> Json:
        """A call that was routed under an earlier config, as it would be routed now."""
        config = self._configs.get(config.name, config)
        entry = self._catalog.find(TOOLS, tool, config.name) if config.tool_overrides else None
        return overrides.with_fixed_arguments(config, tool, params, entry.item if entry else {})

    def secret_arguments(self, config: ServerConfig, tool: str) -> Json:
        """Those of its fixed arguments that now have placeholders."""
        config = self._configs.get(config.name, config)
        return placeholders.members_with_any(config.fixed_arguments(tool)) if config.secrets else {}

    def listed_tools(self, server: str) -> dict[str, Json]:
        """Before any filter."""
        return self._catalog.lists(server)[TOOLS] if server in self._configs else {}

    def task_support(self, call: Call) -> object:
        """Whether its tool runs as a task in the legacy form: "required", "optional" or neither."""
        entry = self._catalog.find(TOOLS, call.route.name, call.route.server)
        listed = self._as_listed(TOOLS, [entry], "legacy", call.request.client) if entry else []
        return listed[0].item.get("execution", {}).get("taskSupport") if listed else None

    def reason_to_withhold(self, call: Call, tools: dict[str, Json]) -> str | None:
        """Why the lock file keeps it from a process that lists these tools, if it does."""
        request, server, name = call.request, call.route.server, call.route.name
        if request.method != "tools/call" or request.is_probe or call.task is not None:
            return None
        if (lock := self.locks.by_server.get(server)) is None:
            return None
        if name not in tools:
            return f"the server does not list {quoted(name)} now, so its pin cannot be checked."
        return None if lock.admits(tools[name]) else self.locks.refusal(server, name)

    def reason_not_to_send(self, call: Call) -> str | None:
        """Why it must not be sent, if it must not."""
        if (config := self._configs.get(call.route.server)) is None:
            return None
        approved = call.request.approved_hints
        is_filtered = config.deny_tools or config.allow_tools is not None
        if not (is_filtered or call.deliveries or approved is not None or config.tool_overrides):
            return None
        if call.request.kind is not TOOLS or call.task is not None:
            return None
        entry = self._catalog.find(TOOLS, name := call.route.name, config.name)
        if entry is None and is_filtered:
            return f"the tool {quoted(name)} is no longer allowed."
        if self.with_fixed_arguments(config, name, call.route.params) != call.route.params:
            return f"the fixed arguments of {quoted(name)} changed while it waited. Call it again."
        if call.deliveries and not self.is_repeatable(call):
            return f"the tool {quoted(name)} is no longer safe to repeat."
        if approved not in (None, entry and entry.item.get("annotations", {})):
            return f"the tool {quoted(name)} has changed since it was approved. Call it again."
        return None
