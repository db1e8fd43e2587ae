"""What a running instance does for each control command.

A request is one line, `{"command": …}`. Any number of `{"item": …}` lines may come back, and then
one `{"result": …}` or `{"error": …, "usage": …}`.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Final

import attrs
import trio
from msgspec import Struct

from mcpsup.control import config_identity, log_file, memory
from mcpsup.control.log_file import LogFile
from mcpsup.control.sockets import Channel
from mcpsup.errors import ConfigError, Error, NotFound
from mcpsup.observe.events import Draining
from mcpsup.observe.states import State
from mcpsup.platform import local_sockets
from mcpsup.protocol.codec import Json
from mcpsup.routing.config_watch import Reread
from mcpsup.routing.gateway import Gateway
from mcpsup.supervision.caller import Client
from mcpsup.transports.base import internal_failure

if TYPE_CHECKING:
    from mcpsup.library.supervisor import Supervisor

_RECENT: Final = 10


class Commands(Struct, frozen=True):
    gateway: Gateway
    log: LogFile
    about: Callable[[], Json]
    read: Reread
    shut_down: Callable[[], None]
    hosts: Callable[[], list[str]]

    async def serve(self, channel: Channel) -> None:
        """Answer one request. It is cancelled if whoever asked goes away."""

        async def answer(request: Json) -> None:
            await channel.send(await self._attempt(request, channel))
            nursery.cancel_scope.cancel()

        with contextlib.closing(channel):
            async with trio.open_nursery() as nursery:
                if (request := await channel.receive(exact=True)) is not None:
                    nursery.start_soon(answer, request)
                    await channel.receive()
                nursery.cancel_scope.cancel()

    async def _attempt(self, request: Json, channel: Channel) -> Json:
        try:
            return {"result": await self._perform(request, channel)}
        except Error as error:
            return {"error": str(error), "usage": isinstance(error, ConfigError | NotFound)}
        except Exception as error:
            return {"error": str(internal_failure(error)), "usage": False}

    async def _perform(self, request: Json, channel: Channel) -> Json:  # noqa: C901
        gateway = self.gateway
        match request.get("command"):
            case "about":
                return self.about()
            case "status":
                return await self._status()
            case "logs":
                await self._logs(request, channel)
            case "trace":
                from mcpsup.control.trace import trace

                await trace(gateway, request, channel)
            case "start":
                await gateway.commands.start(request["server"])
            case "stop" | "restart":
                await self._end_process(request, channel)
            case "reload":
                report = await gateway.commands.reload(lambda config: (self.read(config), None))
                down = [
                    name
                    for name, one in gateway.servers.status().items()
                    if one.state is State.FAILED
                ]
                failed = {name: gateway.servers.actor(name).why_not_ready() for name in down}
                return {**attrs.asdict(report), "message": str(report), "failed": failed}
            case "shutdown":
                local_sockets.keep_open_until_exit(channel.stream)
                await channel.send({"result": {}})
                self.shut_down()
                await trio.sleep_forever()
            case "mismatch":
                return {"reason": config_identity.mismatch(gateway, request)}
            case "review" | "accept":
                from mcpsup.control import lock_commands

                return await lock_commands.perform(gateway, request)
            case "tools" | "call":
                return await self._use(request, channel)
            case _:
                return await self._for_console(request, channel)
        return {}

    async def _for_console(self, request: Json, channel: Channel) -> Json:
        from mcpsup.control import server_use, server_views

        gateway = self.gateway
        match request.get("command"):
            case "vitals":
                servers = await server_views.vitals(gateway, self.log)
                return {"instance": self.about() | {"hosts": self.hosts()}, "servers": servers}
            case "history":
                return server_views.history(gateway, self.log, request["server"])
            case "catalog":
                return server_views.catalog(gateway, request["server"], request["kind"])
            case "definition":
                return server_views.definition(
                    gateway, request["server"], request["kind"], request["key"]
                )
            case "use":
                return await server_use.use(gateway, request, channel)
            case "login":
                return await server_use.login(gateway, request["server"], channel)
        raise Error("the running mcpsup is of another version, and lacks this command")

    async def _end_process(self, request: Json, channel: Channel) -> None:
        server, now = request["server"], bool(request.get("now"))
        if not now and (calls := self.gateway.servers.actor(server).running_calls):
            await channel.send({"item": {"message": str(Draining(server=server, calls=calls))}})
        act = (
            self.gateway.commands.stop
            if request["command"] == "stop"
            else self.gateway.commands.restart
        )
        await act(server, now=now)

    async def _status(self) -> Json:
        statuses = self.gateway.servers.status()
        totals = await memory.by_server(self.gateway)
        servers = {
            name: {**attrs.asdict(one), "memory": totals[name] or None}
            for name, one in statuses.items()
        }
        recent = self.log.latest(None, _RECENT, output=False)
        return {"instance": self.about(), "servers": servers, "recent": recent}

    async def _logs(self, request: Json, channel: Channel) -> None:
        server = request["server"]
        if server is not None and not self.log.latest(server, 1):
            self.gateway.servers.config_of(server)  # which raises for an unknown one
        with self.gateway.broadcast.subscribe("info") as events:
            for record in self.log.latest(server, request["lines"]):
                await channel.send({"item": record})
            if request["follow"]:
                async for event in events:
                    if server in (None, event.server):
                        await channel.send({"item": log_file.as_record(event)})

    async def _use(self, request: Json, channel: Channel) -> Json:
        from mcpsup.control import tool_commands

        with self._supervisor() as sup:
            if request["command"] == "tools":
                return await tool_commands.tools(sup, request["query"])
            patience = max(
                (one.longest_timeout for one in self.gateway.servers.configs.values()), default=1
            )
            return await tool_commands.call(
                sup, request, patience, lambda one: channel.send({"item": attrs.asdict(one)})
            )

    @contextlib.contextmanager
    def _supervisor(self) -> Iterator["Supervisor"]:
        from mcpsup.library.supervisor import Supervisor

        client = Client(name="command line")
        client.introduce({})
        try:
            yield Supervisor(self.gateway, client)
        finally:
            self.gateway.clients.forget(client)
