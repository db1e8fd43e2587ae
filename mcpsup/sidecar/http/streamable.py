"""Streamable HTTP for clients of both eras."""

from typing import Final

from mcpsup.errors import ServerError
from mcpsup.protocol import codec, headers, messages, methods, revisions, translate
from mcpsup.protocol.codec import as_object
from mcpsup.protocol.messages import Malformed, Message, Notification, Request
from mcpsup.protocol.revisions import LEGACY, MODERN
from mcpsup.sidecar.client_view import View
from mcpsup.sidecar.http import event_ids, stateful_servers
from mcpsup.sidecar.http.app import HttpApp
from mcpsup.sidecar.http.connection import HttpConnection
from mcpsup.sidecar.http.errors import ClientDisconnected, RequestRefused
from mcpsup.sidecar.http.event_ids import EventId
from mcpsup.sidecar.http.outbox import Outbox
from mcpsup.sidecar.http.parser import RequestHead
from mcpsup.sidecar.http.post_response import PostResponse
from mcpsup.sidecar.http.session_ids import SignedSessionId
from mcpsup.sidecar.http.sessions import HttpSession
from mcpsup.sidecar.inbound_request import check_envelope
from mcpsup.sidecar.session import Session
from mcpsup.supervision.caller import Client

_MODERN_STATUS: Final = {
    messages.METHOD_NOT_FOUND: 404,
    revisions.HEADER_MISMATCH: 400,
    revisions.MISSING_CAPABILITY: 400,
    revisions.UNSUPPORTED_VERSION: 400,
}


async def read_messages(
    app: HttpApp, connection: HttpConnection, head: RequestHead
) -> Message | list[Message]:
    # A web page can send other types without asking the browser's leave.
    if head.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise RequestRefused(415, "the Content-Type must be application/json")
    limit = app.gateway.servers.config.max_request_size
    parsed = messages.parse(await connection.read_body(head, limit, app.body_budget))
    if isinstance(parsed, Request) and (context := headers.trace_context(head.headers)):
        meta = as_object(parsed.params.get("_meta"))
        parsed.params["_meta"] = meta if "traceparent" in meta else context | meta
    return parsed


async def serve(app: HttpApp, view: View, connection: HttpConnection, head: RequestHead) -> None:
    id = head.headers.get(headers.SESSION)
    if head.method == "POST":
        await _post(app, view, connection, head)
    elif head.method not in ("GET", "DELETE") or id is None:
        raise RequestRefused(405, "only a legacy session can GET or DELETE", {"allow": "POST"})
    elif head.method == "DELETE":
        app.sessions.end(view, id)
        await connection.respond(200)
    else:
        await _get(app, app.sessions.find(view, id), connection, head)


async def _get(
    app: HttpApp, http_session: HttpSession, connection: HttpConnection, head: RequestHead
) -> None:
    stated = head.headers.get("last-event-id")
    last = http_session.streams.parse(stated) if stated else None
    if last is not None and last.rest != event_ids.UNSOLICITED:
        with http_session:
            await _resume_answers(app, http_session, connection, last)
        return
    http_session.listen(outbox := Outbox(app.unsent_budget), last)
    try:
        async with app.ending_on_drain(http_session.session, outbox):
            await outbox.stream(connection, {})
    finally:
        http_session.on_hang_up()


async def _resume_answers(
    app: HttpApp, http_session: HttpSession, connection: HttpConnection, last: EventId
) -> None:
    outbox, stream = Outbox(app.unsent_budget), None
    if last.rest != event_ids.NOTHING:
        stream = http_session.streams.resume_answers(last, outbox)
    if last.rest == event_ids.NOTHING or (outbox.ended and not outbox):
        await connection.respond(204)  # after an empty stream, a client would come back for ever
        return
    try:
        await outbox.stream(connection, {})
    except ClientDisconnected:
        if stream is not None:
            stream.on_cut(outbox)
        raise


async def _post(app: HttpApp, view: View, connection: HttpConnection, head: RequestHead) -> None:
    parsed = await read_messages(app, connection, head)
    if isinstance(parsed, Malformed) and not parsed.is_response:
        error = ServerError(parsed.code, f"Invalid message: {parsed.reason}")
        await connection.respond(
            400, codec.encode(translate.error(parsed.id, error, head.headers.get(headers.VERSION)))
        )
    elif not _is_modern(parsed, head):
        await _post_legacy(app, view, connection, head, parsed)
    elif isinstance(parsed, Request):
        await _post_modern(app, view, connection, head, parsed)
    elif isinstance(parsed, Notification):
        await _notify_modern(app, view, connection, head, parsed)
    else:
        raise RequestRefused(400, f"MCP {MODERN} takes one request or notification in a POST")


def _is_modern(parsed: Message | list[Message], head: RequestHead) -> bool:
    request = parsed if isinstance(parsed, Request) else None
    meta = request and request.params.get("_meta")
    stated = as_object(meta).get(revisions.PROTOCOL_VERSION) if meta else None
    if stated is not None and not (stated in LEGACY and headers.SESSION in head.headers):
        return True
    if (request and request.method == "initialize") or headers.SESSION in head.headers:
        return False
    return head.headers.get(headers.VERSION, LEGACY[0]) not in LEGACY or bool(
        request and request.method == "server/discover"
    )


async def _post_legacy(
    app: HttpApp,
    view: View,
    connection: HttpConnection,
    head: RequestHead,
    parsed: Message | list[Message],
) -> None:
    extra, streams = {}, None
    if isinstance(parsed, Request) and parsed.method == "initialize":
        revision = revisions.negotiate(parsed.params.get("protocolVersion"))
        capabilities = as_object(parsed.params.get("capabilities"))
        session_id = SignedSessionId(view.server, revision, capabilities)
        http_session, extra[headers.SESSION] = app.sessions.admit(view, session_id)
    elif head.headers.get(headers.VERSION, LEGACY[0]) not in LEGACY:
        raise RequestRefused(
            400, f"a session's MCP-Protocol-Version must be one of {', '.join(LEGACY)}"
        )
    else:
        http_session = app.sessions.find(view, head.headers.get(headers.SESSION))
        streams = http_session.streams
    # A disconnect is no cancellation in this era: the call goes on, and the client may resume.
    with http_session:
        reply = PostResponse(
            app, connection, head, parsed, http_session.reroute, extra, {}, streams
        )
        for message in parsed if isinstance(parsed, list) else [parsed]:
            http_session.session.receive(message, reply.finish, reply.send)
        await reply.write()


async def _post_modern(
    app: HttpApp, view: View, connection: HttpConnection, head: RequestHead, request: Request
) -> None:
    try:
        await _check(view, head, request)
    except ServerError as error:
        await connection.respond(400, codec.encode(translate.error(request.id, error, MODERN)))
        return
    reply = PostResponse(app, connection, head, request, lambda message: None, {}, _MODERN_STATUS)
    if methods.lookup(request.method).lists is not None:
        view = stateful_servers.for_modern_lists(view, app.unlisted_servers)
    session = Session(view, Client(anonymous=True), reply.send, app.nursery)
    try:
        if request.method == "server/discover":
            session.receive(
                request, lambda one: reply.finish(stateful_servers.steer_to_legacy(view, one))
            )
        else:
            session.receive(request, reply.finish)
        if request.method == "subscriptions/listen":
            async with app.ending_on_drain(session, reply.outbox):
                await reply.write()
        else:
            await reply.write()
    finally:
        session.close()  # which cancels the request, if the client has left before its answer


async def _notify_modern(
    app: HttpApp, view: View, connection: HttpConnection, head: RequestHead, message: Notification
) -> None:
    """The revision asks no headers of a notification, but one that is there must be true."""
    values = headers.expected(message.method, message.params, {})
    if wrong := headers.mismatch(
        {k: v for k, v in values.items() if k in head.headers}, head.headers
    ):
        await connection.respond(400, codec.encode(translate.error(None, _mismatch(wrong), MODERN)))
        return
    session = Session(view, Client(anonymous=True), lambda _: None, app.nursery)
    try:
        session.receive(message, lambda _: None)
    finally:
        session.close()
    await connection.respond(202)


async def _check(view: View, head: RequestHead, request: Request) -> None:
    """The headers must say what the body says, since a proxy may have acted on them."""
    meta = as_object(request.params.get("_meta"))
    stated, wrong = meta.get(revisions.PROTOCOL_VERSION), None
    if isinstance(stated, str) and head.headers.get(headers.VERSION) != stated:
        wrong = headers.VERSION
    else:
        check_envelope(meta)
        is_call = request.method == "tools/call"
        marks = await view.header_marks(request.params.get("name")) if is_call else {}
        wrong = headers.mismatch(
            headers.expected(request.method, request.params, marks), head.headers
        )
    if wrong:
        raise _mismatch(wrong)


def _mismatch(header: str) -> ServerError:
    message = f"Header mismatch: {header} is missing, or says what the body does not"
    return ServerError(revisions.HEADER_MISMATCH, message)
