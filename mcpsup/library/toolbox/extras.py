"""The further tools that a toolbox has on request: for resources, and for the servers."""

from collections.abc import Awaitable, Callable
from typing import Final

from msgspec import Struct

from mcpsup.catalog.apps import is_app_only
from mcpsup.catalog.server_catalog import Entry
from mcpsup.errors import Error, NotFound
from mcpsup.library.values import ResourceResult, ToolResult
from mcpsup.observe.states import State
from mcpsup.protocol.codec import Json
from mcpsup.protocol.repair import text_block
from mcpsup.protocol.revisions import RESOURCES, TEMPLATES, TOOLS, Kind
from mcpsup.routing.gateway import Gateway
from mcpsup.text import count, quoted, suggestion, summary

PREFIX: Final = "mcpsup_"
READ_RESOURCE: Final = PREFIX + "read_resource"


def _tool(name: str, description: str, *required: str, read_only: bool, **arguments: str) -> Json:
    properties = {key: {"type": "string", "description": text} for key, text in arguments.items()}
    return {
        "name": PREFIX + name,
        "description": description,
        "inputSchema": {"type": "object", "properties": properties, "required": list(required)},
        "annotations": {"readOnlyHint": read_only},
    }


RESOURCE_TOOLS: Final = (
    _tool(
        "list_resources",
        "List the resources that can be read, and the templates for further URIs.",
        read_only=True,
        query="Words to search for. Leave it out to list all.",
    ),
    _tool("read_resource", "Read a resource.", "uri", read_only=True, uri="Its URI"),
)
SERVER_TOOLS: Final = (
    _tool("list_servers", "Show the state of each server of tools.", read_only=True),
    _tool(
        "start_server",
        "Start a server that runs only on request, to get its tools.",
        "server",
        read_only=False,
        server="Its name",
    ),
    _tool(
        "stop_server",
        "Stop a server that runs only on request.",
        "server",
        read_only=False,
        server="Its name",
    ),
)


def said(text: str) -> ToolResult:
    return ToolResult({"content": [text_block(text)]})


class Extras(Struct, frozen=True):
    """A method for each tool. None reaches beyond the toolbox's servers."""

    gateway: Gateway
    servers: Callable[[], list[str]]
    read: Callable[[str, str | None], Awaitable[Json]]  # takes a URI and a server

    async def list_resources(self, arguments: Json) -> ToolResult:
        kinds = RESOURCES, TEMPLATES
        if query := str(arguments.get("query") or "").strip():
            found = await self.gateway.lists.search(query, kinds, None)
        else:
            found = [
                (kind, entry) for kind in kinds for entry in await self.gateway.lists.entries(kind)
            ]
        servers = set(self.servers())
        lines = [_resource_line(kind, entry) for kind, entry in found if entry.server in servers]
        return said("\n".join(lines) or "There are none.")

    async def read_resource(self, arguments: Json) -> ToolResult:
        uri, servers = _text(arguments, "uri"), self.servers()
        await self.gateway.waits.started()
        entry = self.gateway.catalog.find(RESOURCES, uri)
        offering = [name for name in servers if self.gateway.servers.offers(name, "resources")]
        if (entry and entry.server in servers) or len(servers) == len(
            self.gateway.servers.configs.values()
        ):
            server = None
        elif len(offering) == 1:
            server = offering[0]
        else:
            raise NotFound(f"Unknown resource {quoted(uri)}.")
        result = ResourceResult(await self.read(uri, server))
        blocks = [{"type": "resource", "resource": one} for one in result.contents]
        return ToolResult({"content": blocks})

    async def list_servers(self, arguments: Json) -> ToolResult:
        lines, statuses = [], self.gateway.servers.status()
        for name in self.servers():
            status = statuses[name]
            facts = [status.state, _count_tools(self.gateway.catalog.entries(TOOLS, name))]
            if self._is_manual(name):
                facts.append("runs on request")
            if status.last_failure and status.state is not State.READY:
                facts.append(status.last_failure.cause)
            lines.append(f"{name}: {'; '.join(facts)}")
        return said("\n".join(lines) or "There are none.")

    async def start_server(self, arguments: Json) -> ToolResult:
        await self.gateway.commands.start(name := self._manual_server(arguments))
        tools = _count_tools(await self.gateway.lists.entries(TOOLS, name))
        return said(f"{name} is ready, with {tools}.")

    async def stop_server(self, arguments: Json) -> ToolResult:
        await self.gateway.commands.stop(name := self._manual_server(arguments))
        return said(f"{name} is stopped.")

    def _is_manual(self, server: str) -> bool:
        return self.gateway.servers.config_of(server).start == "manual"

    def _manual_server(self, arguments: Json) -> str:
        name, servers = _text(arguments, "server"), self.servers()
        if name not in servers:
            raise NotFound(f"Unknown server {quoted(name)}.{suggestion(name, servers)}")
        if not self._is_manual(name):
            raise Error(f"{quoted(name)} does not run on request, so only the user can do that.")
        return name


def _text(arguments: Json, key: str) -> str:
    if not isinstance(value := arguments.get(key), str) or not value:
        raise ValueError(f'"{key}" must be given, as text.')
    return value


def _count_tools(entries: list[Entry]) -> str:
    return count(sum(not is_app_only(entry.item) for entry in entries), "tool")


def _resource_line(kind: Kind, entry: Entry) -> str:
    uri = entry.exposed if kind is RESOURCES else f"{entry.exposed} (template)"
    about = ". ".join(filter(None, [entry.item["name"], entry.item.get("description")]))
    return f"{uri} [{entry.server}] {summary(about, 200)}"
