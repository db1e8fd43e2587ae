"""The control commands with which the console uses a server: one request, or a login."""

import contextlib
from typing import Final

import trio

from mcpsup.catalog import overrides
from mcpsup.control.server_views import is_read_only
from mcpsup.control.sockets import Channel
from mcpsup.errors import CallFailed, ConfigError, NotFound, ServerError
from mcpsup.nurseries import open_plain_nursery
from mcpsup.protocol import codec
from mcpsup.protocol.codec import Json
from mcpsup.protocol.revisions import TOOLS
from mcpsup.routing.gateway import Gateway
from mcpsup.supervision.caller import Client
from mcpsup.supervision.reply import Outcome, Reply
from mcpsup.supervision.request import CallRequest
from mcpsup.text import quoted, shorten

_METHODS: Final = ("tools/call", "resources/read", "prompts/get")


async def use(gateway: Gateway, request: Json, channel: Channel) -> Json:
    """Send a `method` to one `server`, with a `target` by the server's own name.

    Gives its `answer` as JSON text, or else our `failure`. Unless the request is
    `confirmed`, a tool that is not read-only is not called, and the result is `unconfirmed`.
    """
    server, method, target = request["server"], request["method"], request["target"]
    config = gateway.servers.config_of(server)  # which raises for an unknown one
    if method not in _METHODS:
        raise ConfigError(f"the console does not send {quoted(method)}")
    hints = None
    if method == "tools/call" and not request["confirmed"]:
        tool = gateway.catalog.lists(server)[TOOLS].get(target)
        if tool is None or not is_read_only(tool := overrides.shown(config, tool)):
            return {"unconfirmed": True}
        hints = tool["annotations"]  # a lazy server may turn out to list other ones
    params = {"name": target, "arguments": request["arguments"]}
    if method == "resources/read":
        params = {"uri": target}
    client = Client(name="console")
    client.introduce({})
    try:
        call = CallRequest(client, method, params, server, fresh=True, approved_hints=hints)
        return _described(await _outcome(gateway, call, channel))
    finally:
        gateway.clients.forget(client)


async def _outcome(gateway: Gateway, call: CallRequest, channel: Channel) -> Outcome:
    """Unlike `Router.call`, this leaves the answer unopened, so its numbers keep their digits."""
    sender, receiver = trio.open_memory_channel[Json](1)

    def report(progress: Json) -> None:
        with contextlib.suppress(trio.WouldBlock):
            receiver.receive_nowait()  # only the latest matters
        sender.send_nowait(progress)

    async def relay() -> None:
        async for progress in receiver:
            numbers = {key: codec.as_number(progress.get(key)) for key in ("progress", "total")}
            message = shorten(str(codec.as_scalar(progress.get("message")) or ""), 200)
            await channel.send({"item": {**numbers, "message": message}})

    reply = Reply()
    reply.follow_progress(report)
    gateway.calls.submit(call, reply)
    try:
        async with open_plain_nursery() as nursery:
            nursery.start_soon(relay)
            await reply.wait()
            sender.close()
        return gateway.calls.conclude(call, reply)
    finally:
        gateway.calls.record(call, reply)


def _described(outcome: Outcome) -> Json:
    match outcome:
        case ServerError():
            error = {"code": outcome.code, "message": outcome.message, "data": outcome.data}
            return {"answer": codec.as_text(error), "is_refusal": True}
        case CallFailed():
            return {"failure": outcome.message, "may_have_run": outcome.may_have_run}
        case NotFound():
            return {"failure": str(outcome), "may_have_run": False}
        case Exception():
            raise outcome
    return {"answer": codec.as_text(outcome), "is_refusal": False}


async def login(gateway: Gateway, server: str, channel: Channel) -> Json:
    """Log in, with an item that has the `url` to visit, and wait until the server is ready."""
    from mcpsup.library import logins

    async def show(url: str) -> None:
        await channel.send({"item": {"url": url}})

    await logins.login(gateway.servers.config_of(server), show)
    await gateway.commands.start(server)
    return {}
