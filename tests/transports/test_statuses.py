"""A status that can follow the work never lets a write run again, or be reported as not run."""

import itertools
import time

import pytest

from mcpsup import open_supervisor
from tests.support.memory import outcome, together
from tests.support.remote import OldRemote, Remote, status

AFTER_THE_WORK = [301, 302, 303, 307, 308, 400, 402, 403, 404, 405, 406, 408, 409, 410, 413, 422]
AFTER_THE_WORK += [424, 444, 460, 499, 500, 501, 502, 503, 504, 508, 520, 524]


@pytest.mark.parametrize("kind", [Remote, OldRemote])
async def test_a_write_that_may_have_run_is_sent_once_and_said_to_have(kind):
    with kind() as remote:
        async with open_supervisor(remote.config()) as sup:
            for code in AFTER_THE_WORK:
                remote.visits.clear()
                remote.on["tools/call"] = status(code, retry_after="0", location="/done")
                failure = await outcome(sup.call_tool("a__write"))
                assert (failure.kind, len(remote.seen("tools/call"))) == ("outcome_unknown", 1), (
                    code
                )
                assert f"HTTP {code}" in str(failure)


async def test_a_refusal_of_the_requests_form_is_proof(remote):
    async with open_supervisor(remote.config()) as sup:
        for code in (407, 411, 414, 415, 421, 431):
            remote.once["tools/call"] = [status(code)]
            assert not (await outcome(sup.call_tool("a__write"))).may_have_run


async def test_a_read_is_replayed_once_and_after_the_pause_that_was_asked_for(remote):
    async with open_supervisor(remote.config()) as sup:
        remote.once["tools/call"] = [status(503, retry_after="0.3")]
        assert (await sup.call_tool("a__read")).text == "read"
        [(first, second)] = itertools.pairwise(remote.seen("tools/call"))
        assert second.time - first.time >= 0.3
        for pause, sent in (("0", 2), ("3600", 1)):
            remote.visits.clear()
            remote.on["tools/call"] = status(503, retry_after=pause)
            assert (await outcome(sup.call_tool("a__read"))).kind == "outcome_unknown"
            assert len(remote.seen("tools/call")) == sent


def moved(remote, code):
    """From now on, /old leads to /mcp."""
    remote.usual = lambda visit: (
        visit.reply(code, location="/mcp") if visit.path == "/old" else Remote.usual(remote, visit)
    )


@pytest.mark.parametrize("code", [301, 302, 307, 308])
async def test_calls_go_straight_to_where_the_handshake_was_led(remote, code):
    moved(remote, code)
    async with open_supervisor(remote.config(url=f"{remote.base}/old")) as sup:
        assert (await sup.call_tool("a__write")).text == "write"
    assert [visit.path for visit in remote.seen("tools/call")] == ["/mcp"]


@pytest.mark.parametrize(("code", "is_proof"), [(307, True), (308, True), (302, False)])
async def test_a_call_follows_an_endpoint_that_has_moved_as_a_whole(remote, code, is_proof):
    def at_old_place(visit):
        visit.path = "/mcp"
        Remote.usual(remote, visit)

    remote.usual = at_old_place
    async with open_supervisor(remote.config(url=f"{remote.base}/old")) as sup:
        moved(remote, code)
        result = await outcome(sup.call_tool("a__write"))
    assert result.text == "write" if is_proof else result.may_have_run
    assert len(remote.effects) == is_proof


@pytest.mark.parametrize(
    "page",
    [status(404, b"<html>"), status(404, b"404 page not found"), status(400, b"Bad")],
    ids=range(3),
)
@pytest.mark.parametrize("lasts", [True, False])
async def test_a_gateways_error_page_is_no_proof_of_a_forgotten_session(remote, page, lasts):
    async with open_supervisor(remote.config()) as sup:
        remote.once = {"tools/call": [page], "ping": [page] * 2 if lasts else [lambda visit: None]}
        assert (await outcome(sup.call_tool("a__write"))).kind == "outcome_unknown"
        assert (await sup.call_tool("a__read")).text == "read"
    assert [one["name"] for one in remote.effects] == ["read"]


@pytest.mark.parametrize("body", [b"<html>Session not found</html>", b"Not Found"])
async def test_a_servers_own_404_is_proof_in_any_form(remote, body):
    async with open_supervisor(remote.config()) as sup:
        remote.once = {"tools/call": [status(404, body)], "ping": [status(404, body)]}
        assert (await sup.call_tool("a__write")).text == "write"


async def test_a_queue_that_moves_is_spared_whichever_post_came_first(remote):
    def last_first(visit):
        time.sleep(0.4 * (4 - visit.message["params"]["arguments"]["number"]))
        remote.usual(visit)

    remote.on["tools/call"] = last_first
    async with open_supervisor(remote.config(timeout=1.2)) as sup:
        results = await together(*(sup.call_tool("a__write", {"number": n}) for n in range(4)))
    assert [result.text for result in results] == ["write"] * 4
