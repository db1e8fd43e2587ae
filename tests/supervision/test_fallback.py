"""A `uvx` or `npx` server that no longer starts runs as it was resolved at its last good start."""

import contextlib
import json
import os
import time
from datetime import datetime

import pytest
import trio

from mcpsup import load_config
from mcpsup.observe.events import ServerEnded, Warned
from mcpsup.supervision.releases import fallback, good_starts
from mcpsup.transports.base import Failure, LaunchFailed, LoginNeeded
from mcpsup.transports.local import installations
from tests.support.homes import is_owners_only
from tests.support.memory import Server, outcome, refuse, supervise


@pytest.fixture(autouse=True)
def no_threads(monkeypatch):
    """The virtual clock would run ahead of them."""

    async def run_sync(function, *arguments, **options):
        return function(*arguments)

    monkeypatch.setattr(trio.to_thread, "run_sync", run_sync)


@pytest.fixture(autouse=True)
def world(tmp_path, monkeypatch):
    """An account with no settings, and a calendar whose `now` the test sets."""

    class World:
        now = 1_800_000_000
        strftime, gmtime = time.strftime, time.gmtime

        def time(self):
            return self.now

    for name in list(os.environ):
        if name.upper().startswith(("UV_", "NPM_CONFIG_", "XDG_CONFIG_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    # The pids of servers in memory are made up, and must not be looked for on this machine.
    monkeypatch.setattr(installations, "search_paths", lambda pid: [])
    monkeypatch.setattr(fallback, "time", world := World())
    return world


FIRST = "2027-01-15T08:00:00.000Z"


class Released(Server):
    """`fails` takes the date that a process was given, or None, and gives its failure, if any."""

    def __init__(self, fails=lambda date: None, **settings):
        super().__init__(**{"command": "uvx", "args": ["tool"], **settings})
        self.fails, self.dates, self.environments = fails, [], []

    @contextlib.asynccontextmanager
    async def __call__(self, config, receiver):
        self.environments.append(config.env)
        self.dates.append(config.env.get("UV_EXCLUDE_NEWER") or config.env.get("npm_config_before"))
        await trio.sleep(1)
        if failure := self.fails(self.dates[-1]):
            raise LaunchFailed(failure)
        async with super().__call__(config, receiver) as process:
            yield process


def exits(status=1):
    return Failure(cause=f"it exited with status {status}", exit_status=status, stderr=("Error!",))


def newest_is_broken(date):
    return None if date else exits()


async def start_once(**settings):
    async with supervise(Released(**settings)) as sup:
        assert sup.status()["a"].state == "ready" and sup.status()["a"].fallback is None


def warnings(sup):
    return "\n".join(event.message for event in sup.seen(Warned))


def records(tmp_path):
    return {path: path.read_text() for path in tmp_path.glob("home/starts/*")}


@pytest.mark.parametrize("restart", [{}, {"policy": "never"}, {"maxRestarts": 0}])
@pytest.mark.parametrize("command", ["uvx", "npx"])
async def test_it_falls_back_within_one_start_and_says_so(command, restart, autojump_clock):
    await start_once(command=command)
    server = Released(newest_is_broken, command=command, restart=restart)
    async with supervise(server, wait=False) as sup:
        await sup.call_tool("a__write")
        status = sup.status()["a"]
        assert server.dates == [None, None, FIRST] and len(server.calls("write")) == 1
        assert (status.fallback, status.restarts) == (FIRST, 0)
        assert status.last_failure.exit_status == 1 and not sup.seen(ServerEnded)
        assert f"(Error!). As a fallback it runs as resolved at {FIRST}" in warnings(sup)


async def test_a_call_waits_through_a_crash_and_the_switch(autojump_clock):
    async with supervise(server := Released()) as sup:
        server.fails = newest_is_broken
        server.kill()
        await sup.call_tool("a__write")
        assert sup.status()["a"].fallback == FIRST and len(server.calls("write")) == 1


async def test_the_fallback_outlasts_a_crash_and_leaves_the_record_as_it_is(
    world, tmp_path, autojump_clock
):
    await start_once()
    before, world.now = records(tmp_path), world.now + 100
    async with supervise(server := Released(newest_is_broken)) as sup:
        server.kill()
        await sup.call_tool("a__read")
        assert server.dates[2:] == [FIRST, FIRST] and sup.status()["a"].fallback == FIRST
    assert records(tmp_path) == before


async def test_restart_tries_the_newest_again(autojump_clock):
    await start_once()
    async with supervise(server := Released(newest_is_broken)) as sup:
        await sup.restart("a")
        assert server.dates[3:] == [None, None, FIRST] and sup.status()["a"].fallback == FIRST
        server.fails = lambda date: None
        await sup.restart("a")
        assert server.dates[6:] == [None] and sup.status()["a"].fallback is None


async def test_a_standby_has_the_same_release(autojump_clock):
    await start_once()
    async with supervise(server := Released(newest_is_broken, standby=True)) as sup:
        await trio.sleep(30)
        assert server.dates[2:] == [FIRST, FIRST] and sup.status()["a"].standby_pid


async def test_replicas_fall_back_together(autojump_clock):
    await start_once()
    async with supervise(server := Released(newest_is_broken, replicas=3)) as sup:
        await trio.sleep(10)
        assert len(server.alive) == 3 and sup.status()["a"].fallback == FIRST
        assert warnings(sup).count("As a fallback") == 1


async def test_an_overlapping_restart_falls_back_and_returns(autojump_clock):
    async with supervise(server := Released(restart={"overlap": True})) as sup:
        server.fails = newest_is_broken
        await sup.restart("a")
        assert sup.status()["a"].fallback == FIRST
        server.fails = lambda date: exits()
        await outcome(sup.restart("a"))  # the old process stays
        assert (sup.status()["a"].state, sup.status()["a"].fallback) == ("ready", FIRST)
        server.fails = lambda date: None
        await sup.restart("a")
        assert sup.status()["a"].fallback is None


async def test_a_failed_setup_is_no_good_start_and_no_bad_release(world, tmp_path, autojump_clock):
    await start_once()
    before, world.now = records(tmp_path), world.now + 100
    server = Released(afterStart=[{"tool": "write"}], on={"tools/call": refuse(-32000, "password")})
    async with supervise(server) as sup:
        await trio.sleep(20)
        assert set(server.dates) == {None} and "password" in sup.status()["a"].last_failure.cause
    assert records(tmp_path) == before


async def test_the_last_good_start_goes_first_and_an_early_one_is_kept(world, autojump_clock):
    for _ in range(6):
        await start_once()
        world.now += 1
    server = Released(lambda date: None if date == FIRST else exits())
    async with supervise(server) as sup:
        assert [datetime.fromisoformat(date).second for date in server.dates[2:]] == [5, 4, 0]
        assert sup.status()["a"].fallback == FIRST


async def test_if_nothing_starts_the_first_failure_is_reported_and_nothing_is_pinned(
    autojump_clock,
):
    await start_once()
    server = Released(lambda date: exits(7 if date else 3), restart={"maxRestarts": 1})
    async with supervise(server, wait=False) as sup:
        await trio.sleep(20)
        status = sup.status()["a"]
        assert (status.state, status.fallback) == ("failed", None)
        assert [event.failure.exit_status for event in sup.seen(ServerEnded)] == [3, 3]
        assert server.dates == [None, None, FIRST] * 2 and "release" not in warnings(sup)


async def test_a_fallback_that_stops_starting_is_given_up(autojump_clock):
    await start_once()
    async with supervise(server := Released(newest_is_broken)) as sup:
        server.fails = lambda date: date and exits()
        server.kill()
        await sup.call_tool("a__read")
        assert server.dates[3:] == [FIRST, None] and sup.status()["a"].fallback is None


async def test_a_failure_by_chance_pins_nothing(autojump_clock):
    await start_once()
    failures = [exits()]
    async with supervise(server := Released(lambda date: failures and failures.pop())) as sup:
        assert server.dates == [None, None] and not warnings(sup)
        assert (sup.status()["a"].state, sup.status()["a"].fallback) == ("ready", None)


async def test_a_release_that_hangs_costs_one_timeout(autojump_clock):
    await start_once()

    def hangs(date):
        server.start_delay = 0 if date else 1000

    async with supervise(server := Released(hangs), wait=False) as sup:
        await sup.call_tool("a__read")
        assert server.dates == [None, FIRST]


@pytest.mark.parametrize(
    "failure",
    [
        Failure(cause='"uvx" is not on PATH'),
        Failure(cause="it was killed by SIGKILL", signal="SIGKILL"),
        exits(137),
        LoginNeeded(cause="it needs a login", exit_status=1),
    ],
    ids=lambda failure: failure.cause,
)
async def test_some_failures_are_no_releases(failure, autojump_clock):
    await start_once()
    server = Released(lambda date: failure, restart={"policy": "never"})
    async with supervise(server) as sup:
        assert server.dates == [None] and not warnings(sup)


@pytest.mark.parametrize(
    "change", [{"args": ["other"]}, {"env": {"A": "b"}}, {"restart": {"fallback": False}}]
)
async def test_an_entry_that_has_changed_or_opted_out_does_not_fall_back(change, autojump_clock):
    await start_once()
    async with supervise(server := Released(newest_is_broken, **change)):
        assert set(server.dates) == {None}


async def test_an_edit_ends_the_fallback(autojump_clock):
    await start_once()
    async with supervise(server := Released(newest_is_broken)) as sup:
        server.fails = lambda date: None
        await sup.rewrite({"a": {"command": "uvx", "args": ["tool==2"]}})
        assert server.dates[3:] == [None] and sup.status()["a"].fallback is None


async def test_a_date_that_the_user_sets_later_is_kept(tmp_path, autojump_clock):
    await start_once()
    async with supervise(server := Released(newest_is_broken)) as sup:
        (tmp_path / "uv.toml").write_text('exclude-newer = "7 days"')
        server.kill()
        await trio.sleep(20)
        assert set(server.dates[3:]) == {None} and sup.status()["a"].fallback is None


async def test_a_start_under_the_users_date_is_not_recorded(tmp_path, autojump_clock):
    await start_once(env={"UV_EXCLUDE_NEWER": "2026-01-01"})
    assert not records(tmp_path)


async def test_without_a_state_folder_it_falls_back_to_a_start_of_this_run(
    tmp_path, autojump_clock
):
    (tmp_path / "home").touch()
    async with supervise(server := Released()) as sup:
        await sup.restart("a")
        server.fails = newest_is_broken
        await sup.restart("a")
        assert sup.status()["a"].fallback == FIRST
        assert warnings(sup).count("cannot be saved") == 1


async def test_npx_gets_caches_of_its_own_for_as_long_as_it_needs_them(tmp_path, autojump_clock):
    await start_once(command="npx")
    async with supervise(server := Released(newest_is_broken, command="npx")) as sup:
        usual, newest, dated = (env.get("npm_config_cache") for env in server.environments)
        assert usual is None and set(map(str, tmp_path.glob(".npm/_mcpsup/*"))) == {newest, dated}
        await start_once(command="npx")  # another instance, which must spare the one in use
        assert list(map(str, tmp_path.glob(".npm/_mcpsup/*"))) == [dated]
        server.fails = lambda date: None
        await sup.restart("a")
        assert not list(tmp_path.glob(".npm/_mcpsup/*"))


async def test_the_record_is_private_and_holds_only_times(tmp_path, autojump_clock):
    await start_once(args=["tool", "--key=hush"], env={"TOKEN": "hush"})
    [(path, text)] = records(tmp_path).items()
    assert json.loads(text) == {"version": 1, "times": [1_800_000_000]}
    assert is_owners_only(path)


@pytest.mark.parametrize(
    "text",
    [
        "{",
        '{"version": 1, "times": 5}',
        '{"version": 1, "times": ["a", null, true, -1, 1e99, NaN]}',
        '{"version": 2, "times": [1800000000]}',
    ],
)
async def test_a_record_that_cannot_be_read_is_as_none(text, tmp_path, autojump_clock):
    await start_once()
    [path] = records(tmp_path)
    path.write_text(text)
    async with supervise(server := Released(newest_is_broken)) as sup:
        assert set(server.dates) == {None} and sup.status()["a"].last_failure.exit_status == 1
    await start_once()
    assert (path.read_text() == text) == ('"version": 2' in text)


def test_the_records_are_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(good_starts, "_MAX_FILES", 2)
    entries = {name: {"command": "uvx", "args": [name]} for name in "abcd"}
    for config in load_config({"mcpServers": entries}).servers.values():
        good_starts.save(config, [1])
    assert len(records(tmp_path)) == 2
