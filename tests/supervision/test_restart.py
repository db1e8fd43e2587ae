import itertools

import pytest
import trio

from mcpsup import CallFailed, ServerEnded
from mcpsup.config.model import RestartConfig
from mcpsup.supervision.lifecycle import restart, transitions
from mcpsup.supervision.restart_notices import RestartNotices
from tests.support.memory import Server, names, outcome, supervise


def gaps(server):
    return [later - earlier for earlier, later in itertools.pairwise(server.start_times)]


@pytest.mark.parametrize(
    ("policy", "status", "state"),
    [
        ("always", 0, "ready"),
        ("always", 1, "ready"),
        ("on-failure", 0, "stopped"),
        ("on-failure", 1, "ready"),
        ("never", 0, "stopped"),
        ("never", 1, "failed"),
    ],
)
async def test_the_policy_decides_what_follows_an_exit(policy, status, state, autojump_clock):
    server = Server(restart={"policy": policy})
    async with supervise(server) as sup:
        server.process.exit(status)
        await trio.sleep(3600)
        assert sup.status()["a"].state == state
        assert len(server.processes) == (2 if state == "ready" else 1)
        assert "a__read" in await names(sup), "nobody stopped it, so its tools stay listed"


async def test_the_first_restart_is_immediate_and_later_ones_double_up_to_the_cap(autojump_clock):
    server = Server(restart={"backoff": 1, "maxBackoff": 5, "maxRestarts": 100})
    server.failing_starts = 6
    async with supervise(server) as sup:
        await sup.wait_ready("a")
    for gap, least in zip(gaps(server), [0, 1, 2, 4, 5, 5], strict=True):
        assert least - 1e-9 <= gap <= min(5, least * (1 + restart.JITTER)) + 1e-9


async def test_backoff_grows_when_the_handshake_works_and_the_server_then_drops(autojump_clock):
    server = Server(restart={"maxRestarts": 1000})
    async with supervise(server) as sup:
        for _ in range(12):
            server.process.exit()
            await trio.sleep(0.001)
            await sup.wait_ready("a")
    assert gaps(server)[-1] == pytest.approx(30, abs=0.01)


async def test_past_the_limit_calls_fail_at_once_until_the_cooldown_is_over(autojump_clock):
    server = Server()
    async with supervise(server) as sup:
        server.failing_starts = 5
        server.process.exit()
        waited = await outcome(sup.call_tool("a__write"))
        failed_at = trio.current_time()
        refused = await outcome(sup.call_tool("a__write"))
        assert trio.current_time() == failed_at
        for failure in (waited, refused):
            assert (failure.kind, failure.may_have_run) == ("unavailable", False)
            assert "last words" in str(failure) and "tried again in 30 s" in str(failure)
        await trio.sleep(29)
        assert sup.status()["a"].state == "failed"
        await trio.sleep(2)
        assert (await sup.call_tool("a__write")).text == "write"
    assert len(server.calls("write")) == 1
    assert [event.gave_up for event in sup.seen(ServerEnded)] == [False] * 5 + [True]


async def test_one_crash_an_hour_is_always_the_first(autojump_clock):
    server = Server()
    async with supervise(server) as sup:
        for _ in range(20):
            await trio.sleep(3600)
            server.process.exit()
        await sup.call_tool("a__read")
        assert sup.status()["a"].restarts == 20
    assert {event.retry_in for event in sup.seen(ServerEnded)} == {0}


async def test_a_server_that_never_finishes_its_handshake_is_given_up_on_time(autojump_clock):
    server = Server(connectTimeout=5, restart="never")
    server.start_delay = 100
    async with supervise(server) as sup:
        assert trio.current_time() == 5
        assert "handshake was not done within 5 s" in sup.status()["a"].last_failure.cause


async def test_a_failed_server_can_be_started_by_hand_without_waiting_for_the_cooldown(
    autojump_clock,
):
    server = Server(restart={"maxRestarts": 0})
    server.failing_starts = 2
    async with supervise(server) as sup:
        with pytest.raises(CallFailed, match="last words"):
            await sup.start("a")
        await sup.start("a")
        assert trio.current_time() == 0


@pytest.mark.parametrize(("owner", "name"), [(RestartNotices, "tell"), (transitions, "decide")])
async def test_a_bug_inside_an_actor_restarts_that_actor_alone(
    monkeypatch, owner, name, autojump_clock
):
    def bug(*args, **kwargs):
        monkeypatch.undo()
        raise ZeroDivisionError("a secret")

    buggy, other = Server(), Server()
    async with supervise({"a": buggy, "b": other}) as sup:
        monkeypatch.setattr(owner, name, bug)
        assert (await sup.call_tool("a__read", {"crash": int(name == "decide")})).text == "read"
        failure = str(sup.status()["a"].last_failure)
        assert "ZeroDivisionError" in failure and "secret" not in failure
        assert (len(buggy.processes), len(other.processes)) == (2, 1)


def test_a_long_streak_does_not_overflow():
    decision = restart.decide(
        RestartConfig(), restart.History(streak=10_000), now=0, uptime=0, clean=False, chance=0.5
    )
    assert decision.delay == RestartConfig().max_backoff


async def test_starts_that_fail_slowly_are_given_up_too(autojump_clock):
    server = Server()
    server.start_delay = 1000
    async with supervise(server) as sup:
        with pytest.raises(CallFailed, match="handshake was not done"):
            await sup.wait_ready("a")
    assert len(server.processes) == 6
