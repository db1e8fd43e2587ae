"""What the page asks for. A GET only reads. Whatever acts, or starts a trace, is a POST."""

import contextlib
import time
from collections.abc import Awaitable, Callable
from typing import Annotated, Final, Literal, TypeVar

import msgspec
import trio
from msgspec import Meta, Struct
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from mcpsup.auth.masking import MASK
from mcpsup.console import assets
from mcpsup.console.exchanges import Selection, has_mask
from mcpsup.console.instances import Instances, Silent
from mcpsup.console.jobs import Jobs
from mcpsup.console.tracing import Traces
from mcpsup.control.client import Gone
from mcpsup.errors import ConfigError, Error, NotFound
from mcpsup.protocol import codec
from mcpsup.protocol.codec import Json
from mcpsup.text import megabytes, shorten

T = TypeVar("T")

MAX_BODY: Final = 16 * 10**6

_STATUSES: Final = {Gone: 410, Silent: 504, NotFound: 404, ConfigError: 400}
_OVERVIEW_POINTS: Final = 30
_SERVER_POINTS: Final = 60
_LOG_LINES: Final = 600
_MAX_LOG_MESSAGE: Final = 4000
# A question about traffic is held for news, but not so briefly that a busy server floods the page.
_TRAFFIC_PACE: Final = 0.2
_TRAFFIC_HOLD: Final = 1
_MAX_HELD: Final = 2  # since all of a browser's tabs share six connections


class _Span(Struct, kw_only=True):
    span: Annotated[int, Meta(gt=0)] = 300  # seconds


class _OfServer(_Span):
    instance: str
    server: str


class _OfList(_OfServer):
    kind: str
    key: str | None = None


class _Action(_OfServer, kw_only=True):
    nonce: Annotated[str, Meta(max_length=100)] = ""


class _Command(_Action):
    command: Literal["start", "stop", "restart", "login"]
    now: bool = False


class _Call(_Action):
    method: str
    target: str
    arguments: str = "{}"  # JSON, as text
    confirmed: bool = False
    is_from_trace: bool = False


class _Acceptance(_Action):
    ids: list[str]  # of the changes that the page has shown


class _TrafficQuery(Selection, frozen=True):
    version: int = -1  # that the page has


class Api(Struct, frozen=True):
    """The endpoints. Each returns what is to be sent as JSON, or raises an `Error`."""

    instances: Instances
    jobs: Jobs
    traces: Traces
    held: trio.CapacityLimiter  # the questions about traffic that wait for news

    async def overview(self, request: Request) -> Json:
        span = _query(request, _Span).span
        await self.instances.note_page()
        described = [one.describe(span, _OVERVIEW_POINTS) for one in self.instances.all()]
        return {"now": time.time(), "instances": described}

    async def server(self, request: Request) -> Json:
        query = _query(request, _OfServer)
        await self.instances.note_page()
        instance = self.instances.get(query.instance)
        return {
            "now": time.time(),
            "server": await instance.read("history", server=query.server),
            "instance": instance.describe(query.span, _SERVER_POINTS, query.server),
        }

    async def logs(self, request: Request) -> Json:
        query, lines = _query(request, _OfServer), list[Json]()
        instance = self.instances.get(query.instance)
        await instance.read("logs", lines, server=query.server, lines=_LOG_LINES, follow=False)
        for line in lines:
            line["message"] = shorten(line["message"], _MAX_LOG_MESSAGE)
        return {"lines": lines}

    async def catalog(self, request: Request) -> Json:
        query = _query(request, _OfList)
        command = "catalog" if query.key is None else "definition"
        instance = self.instances.get(query.instance)
        return await instance.read(command, server=query.server, kind=query.kind, key=query.key)

    async def lock(self, request: Request) -> Json:
        query = _query(request, _OfServer)
        return await self.instances.get(query.instance).read("review", server=query.server)

    async def accept(self, request: Request) -> Json:
        body = await _body(request, _Acceptance)
        return await self._start(body, "accept", {"ids": body.ids})

    async def command(self, request: Request) -> Json:
        body = await _body(request, _Command)
        return await self._start(body, body.command, {"now": body.now})

    async def call(self, request: Request) -> Json:
        body = await _body(request, _Call)
        try:
            arguments = codec.decode(bytes(codec.scan(body.arguments)), exact=True)
        except (ValueError, RecursionError) as error:
            raise ConfigError(f"The arguments are not JSON: {error}") from None
        if not isinstance(arguments, dict):
            raise ConfigError("The arguments must be a JSON object.")
        if body.is_from_trace and has_mask(body.target, arguments):
            raise ConfigError(f"{MASK} stands for a secret. Put the real value in its place.")
        fields = {"method": body.method, "target": body.target, "confirmed": body.confirmed}
        return await self._start(body, "use", fields | {"arguments": arguments})

    async def _start(self, body: _Action, command: str, fields: Json) -> Json:
        instance = self.instances.get(body.instance)
        if instance.is_silent:  # or the command would take effect whenever it is resumed
            raise Silent(instance.client.pid)
        job = self.jobs.start(
            instance.client, command, fields | {"server": body.server}, body.nonce
        )
        return await job.describe()

    async def job(self, request: Request) -> Json:
        return await self.jobs.get(request.path_params["id"]).describe()

    async def cancel(self, request: Request) -> Json:
        self.jobs.get(request.path_params["id"]).scope.cancel()
        return {}

    async def answer(self, request: Request) -> Response:
        headers = {"content-disposition": "attachment"}
        answer = self.jobs.get(request.path_params["id"]).answer
        return Response(answer, headers=headers, media_type="application/octet-stream")

    async def traffic(self, request: Request) -> Json:
        query, exchanges = await _body(request, _TrafficQuery), self.traces.exchanges
        await self.instances.note_page()
        chosen = [
            one.client for one in self.instances.all() if query.instance in (None, one.client.id)
        ]
        traces = [self.traces.renew(one, query.server) for one in chosen]
        was_held = await self._hold_for_news(query.version)
        return {
            "was_held": was_held,
            "version": exchanges.version,
            "rows": exchanges.rows(query),
            "dropped": exchanges.dropped,
            "is_live": any(one.covers(query.server) for one in traces),
            "problems": sorted({one.problem for one in traces if one.problem}),
        }

    async def _hold_for_news(self, version: int) -> bool:
        try:
            self.held.acquire_nowait()
        except trio.WouldBlock:
            return False
        try:
            with trio.move_on_after(_TRAFFIC_HOLD):
                await trio.sleep(_TRAFFIC_PACE / 4 if version < 0 else _TRAFFIC_PACE)
                while self.traces.exchanges.version == version:
                    await trio.sleep(_TRAFFIC_PACE)
        finally:
            self.held.release()
        return True

    async def exchange(self, request: Request) -> Json:
        exchange = self.traces.exchanges.get(request.path_params["id"])
        hosts = (one.about for one in self.instances.all() if one.client.id == exchange.instance)
        return exchange.detail() | {"host": next(hosts, None)}

    async def clear_traffic(self, request: Request) -> Json:
        self.traces.exchanges.clear(await _body(request, Selection))
        return {}


def application(nursery: trio.Nursery) -> Starlette:
    """The console, but for its guard. Its own tasks run in the nursery."""
    api = Api(Instances(nursery), Jobs(nursery), Traces(nursery), trio.CapacityLimiter(_MAX_HELD))
    routes = [
        _route("GET", "/", _file),
        _route("GET", assets.PREFIX + "{name:path}", _file),
        _route("GET", "/api/overview", api.overview),
        _route("GET", "/api/server", api.server),
        _route("GET", "/api/logs", api.logs),
        _route("GET", "/api/catalog", api.catalog),
        _route("GET", "/api/lock", api.lock),
        _route("POST", "/api/lock/accept", api.accept),
        _route("POST", "/api/command", api.command),
        _route("POST", "/api/call", api.call),
        _route("GET", "/api/jobs/{id:int}", api.job),
        _route("GET", "/api/jobs/{id:int}/answer", api.answer),
        _route("POST", "/api/jobs/{id:int}/cancel", api.cancel),
        _route("POST", "/api/traffic", api.traffic),
        _route("POST", "/api/traffic/clear", api.clear_traffic),
        _route("GET", "/api/traffic/{id:int}", api.exchange),
    ]
    return Starlette(routes=routes)


async def _file(request: Request) -> Response:
    return assets.response(request.path_params.get("name") or assets.PAGE)


def _route(
    method: str, path: str, endpoint: Callable[[Request], Awaitable[Json | Response]]
) -> Route:
    async def respond(request: Request) -> Response:
        try:
            result, status = await endpoint(request), 200
        except Error as error:
            result, status = {"error": str(error)}, _STATUSES.get(type(error), 409)
        except ClientDisconnect:
            return Response(status_code=400)
        if isinstance(result, Response):
            return result
        return Response(codec.encode(result), status, media_type="application/json")

    return Route(path, respond, methods=[method])


def _query(request: Request, shape: type[T]) -> T:
    try:
        return msgspec.convert(dict(request.query_params), shape, strict=False)
    except msgspec.ValidationError as error:
        raise ConfigError(f"the query is not as expected: {error}") from None


async def _body(request: Request, shape: type[T]) -> T:
    body = bytearray()
    async with contextlib.aclosing(request.stream()) as pieces:
        async for piece in pieces:
            body += piece
            if len(body) > MAX_BODY:
                raise ConfigError(f"The console sends at most {megabytes(MAX_BODY)} at once.")
    try:
        return msgspec.json.decode(body, type=shape)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"the request is not as expected: {error}") from None
