"""Resuming streams, and carrying methods that mcpsup does not know."""

import contextlib
from unittest.mock import Mock

import pytest
import trio

from mcpsup import load_config, open_supervisor
from mcpsup.protocol import messages, revisions
from mcpsup.transports.base import Receiver
from mcpsup.transports.remote import streamable
from mcpsup.transports.remote.connect import connect
from tests.support.memory import outcome, text
from tests.support.processes import until
from tests.support.remote import OldRemote, status

MODERN = {"_meta": {revisions.PROTOCOL_VERSION: revisions.MODERN}}
NOT_FOUND = {"jsonrpc": "2.0", "id": 7, "error": {"code": -32601, "message": "Method not found"}}


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(streamable, "_MAX_POLL_PAUSE", 0.01)


async def resumed_write(remote, troubles):
    def answer(visit):
        visit.stream(remote.seen("tools/call")[0].answer(text(visit.headers["last-event-id"])))

    async with open_supervisor(remote.config()) as sup:
        await until(lambda: remote.seen("GET /mcp"))
        remote.on["tools/call"] = lambda visit: visit.stream("id: 7\nretry: 1\ndata:")
        remote.once["GET /mcp"] = [*troubles, answer]
        result = await outcome(sup.call_tool("a__write"))
    assert len(remote.seen("tools/call")) == 1
    return result


def nothing_yet(visit):
    visit.stream(": still working")


@pytest.mark.parametrize(
    "troubles",
    [
        [status(502), status(409), lambda visit: None],
        [nothing_yet] * 8,
        [status(504), status(504), nothing_yet] * 3,
    ],
    ids=["failures", "polling", "both"],
)
async def test_resuming_outlasts_passing_trouble(remote, troubles):
    assert (await resumed_write(remote, troubles)).text == "7"


@pytest.mark.parametrize("troubles", [[status(502)] * 5, [status(404)]], ids=["502", "404"])
async def test_resuming_gives_up_on_lasting_trouble(remote, troubles):
    assert (await resumed_write(remote, troubles)).kind == "outcome_unknown"


async def test_the_stream_of_notifications_keeps_its_place_after_a_502(remote):
    remote.once["GET /mcp"] = [lambda visit: visit.stream("id: 3\ndata:"), status(502), remote.hang]
    async with open_supervisor(remote.config()):
        await until(lambda: len(remote.seen("GET /mcp")) == 3)
    assert remote.seen("GET /mcp")[2].headers["last-event-id"] == "3"


async def test_a_media_type_is_read_in_any_case(remote):
    def answer(visit):
        visit.reply(200, content_type="Text/Event-Stream; Charset=UTF-8")
        visit.send(visit.answer(text("done")))

    remote.on["tools/call"] = answer
    async with open_supervisor(remote.config()) as sup:
        assert (await sup.call_tool("a__write")).text == "done"


@contextlib.asynccontextmanager
async def opened(remote):
    receiver = Mock(Receiver)
    config = load_config(remote.config(stopTimeout=0)).servers["a"]
    async with connect(config, receiver, {}) as transport, trio.open_nursery() as nursery:
        nursery.start_soon(transport.run)
        await trio.testing.wait_all_tasks_blocked()
        yield transport, receiver
        assert nursery.child_tasks, "the connection has ended"
        transport.stop(gently=False)


@pytest.mark.parametrize("kind", ["legacy", "modern", "sse"])
async def test_unknown_methods_cross_and_a_404_can_be_their_error(remote, kind):
    with OldRemote() if kind == "sse" else contextlib.nullcontext(remote) as remote:
        remote.on = {"example/ask": status(404, NOT_FOUND), "example/tell": status(202)}
        async with opened(remote) as (transport, receiver):
            transport.send(messages.request(7, "example/ask", MODERN if kind == "modern" else {}))
            await until(lambda: receiver.on_message.called)
            transport.send(messages.notification("example/tell", {"word": "hi"}))
            [told] = await until(lambda: remote.seen("example/tell"))
    assert receiver.on_message.call_args.args[0].error.code == -32601
    assert told.message["params"] == {"word": "hi"}
    assert told.headers["mcp-method"] == ("example/tell" if kind == "modern" else None)


@pytest.mark.parametrize("fault", [status(503, retry_after="0"), status(302, location="/mcp")])
async def test_an_unknown_request_is_not_sent_twice(remote, fault):
    remote.on["example/ask"] = fault
    async with opened(remote) as (transport, receiver):
        transport.send(messages.request(7, "example/ask", {}))
        await until(lambda: receiver.on_unanswered.called)
    assert receiver.on_unanswered.call_args.args[1].kind == "outcome_unknown"
    assert len(remote.seen("example/ask")) == 1


async def test_a_listen_may_come_as_lines_of_json(remote):
    def lines(visit):
        visit.reply(200, b'{"jsonrpc": "2.0", "method": "a"}\n', content_type="application/json")
        remote.hang(visit)

    remote.on = {"subscriptions/listen": lines}
    async with opened(remote) as (transport, receiver):
        transport.send(messages.request(7, "subscriptions/listen", MODERN))
        await until(lambda: receiver.on_message.called)
    assert receiver.on_message.call_args.args == (messages.Notification("a", {}), 7)
