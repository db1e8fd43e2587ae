"""`watch`: a save restarts the server. Files and their events are real, and so is the clock."""

import contextlib
import errno
import math
import shutil
import sys
from pathlib import Path

import pytest
import trio
from watchdog.observers import Observer

from mcpsup import check_server, load_config
from mcpsup.observe.events import Warned
from mcpsup.routing import source_watch
from mcpsup.routing.watch_loop_guard import QUIET, WatchLoopGuard
from mcpsup.supervision.lifecycle import events, phases, transitions
from mcpsup.transports.base import Failure
from tests.support.memory import Server, names, supervise, tool
from tests.support.processes import SERVER, until, wait_for


@pytest.fixture
def source(tmp_path, monkeypatch):
    for name in ("_SETTLE", "_SETTLE_IF_GONE", "_POLL"):
        monkeypatch.setattr(source_watch, name, 0.01)
    monkeypatch.chdir(tmp_path)
    (path := tmp_path / "src/server.py").parent.mkdir()
    path.write_text("one")
    return path


def watched(**settings):
    return Server(watch=["src/**/*.py", "never"], **settings)


def said(sup, words):
    return [one.server for one in sup.seen(Warned) if words in one.message]


async def is_watching(sup, servers=1):
    """The first scan tells of the glob that matches nothing."""
    await until(lambda: len(said(sup, '"never" matches no file')) >= servers)


def between_scans(change, path):
    """Under Wine, a folder cannot be moved or deleted while it is being listed."""

    def is_done():
        with contextlib.suppress(PermissionError):
            change(path)
            return True

    wait_for(is_done)


async def restarts(sup, server, change):
    before = len(server.processes)
    change()
    await until(lambda: server.processes[before:] and sup.status()["a"].state == "ready")


@pytest.mark.parametrize("has_events", [True, False], ids=["events", "no inotify watches left"])
async def test_every_kind_of_change_restarts_it(source, monkeypatch, has_events):
    def refuse(*arguments, **options):
        raise OSError(errno.ENOSPC, "inotify watch limit reached")

    def save_atomically():
        source.with_suffix(".tmp").write_text("three")
        source.with_suffix(".tmp").replace(source)

    def rebuild():
        between_scans(shutil.rmtree, source.parent)
        inner.parent.mkdir(parents=True)
        inner.touch()

    def swap():
        (new := source.parents[1] / "next").mkdir()
        (new / "other.py").touch()
        between_scans(source.parent.rename, "old")
        new.rename(source.parent)

    if not has_events:
        monkeypatch.setattr(Observer, "schedule", refuse)
    monkeypatch.setattr(WatchLoopGuard, "judge", lambda *_: "restart")  # nobody saves this fast
    inner = source.with_name("new") / "inner.py"
    async with supervise(server := watched()) as sup:
        await is_watching(sup)
        server.tools = [tool("fresh")]
        await restarts(sup, server, lambda: source.write_text("two"))
        assert await names(sup) == ["a__fresh"]
        for change in (save_atomically, rebuild, inner.touch, inner.unlink, swap):
            await restarts(sup, server, change)
        assert len(said(sup, "max_user_watches")) == (not has_events)


async def test_a_running_call_finishes_first(source):
    server, may_end = watched(), trio.Event()

    async def call(process, request):
        source.write_text("two")
        await until(lambda: sup.status()["a"].state == "restarting")
        may_end.set()
        return {"content": []}

    server.on["tools/call"] = call
    async with supervise(server) as sup:
        await is_watching(sup)
        await sup.call_tool("a__write")
        assert may_end.is_set()
        await until(lambda: server.processes[1:])


async def test_a_save_during_a_start_begins_another(source):
    (server := watched()).start_delay = math.inf
    async with supervise(server, wait=False) as sup:
        await is_watching(sup)
        await until(lambda: server.processes)
        server.start_delay = 0
        await restarts(sup, server, lambda: source.write_text("two"))
        assert server.alive == [2]


@pytest.mark.parametrize("restart", [{"backoff": "1h", "maxBackoff": "1h"}, "never"], ids=str)
async def test_a_save_ends_the_wait_after_a_failure(source, restart):
    (server := watched(restart=restart)).failing_starts = 1 if restart == "never" else 2
    async with supervise(server) as sup:
        await is_watching(sup)
        await restarts(sup, server, lambda: source.write_text("two"))
        assert await sup.call_tool("a__read")


async def test_what_is_stopped_stays_so_and_what_is_idle_is_listed_anew(source):
    servers = {"a": watched(idleStop="50ms"), "b": watched(), "c": watched(start="manual")}
    async with supervise(servers) as sup:
        await is_watching(sup, 3)
        await sup.stop("b")
        await until(lambda: sup.status()["a"].state == "idle")
        servers["a"].tools = [tool("fresh")]
        source.write_text("two")
        await until(lambda: servers["a"].processes[1:] and sup.status()["a"].state == "idle")
        assert await names(sup) == ["a__fresh"]
        assert [len(servers[name].processes) for name in "bc"] == [1, 0]


async def test_a_reload_changes_what_is_watched_without_a_restart(source):
    async with supervise(server := Server(watch="src")) as sup:
        (other := source.parents[1] / "other.txt").touch()
        await sup.rewrite({"a": {"watch": ["*.txt", "never"]}})
        await is_watching(sup)
        assert len(server.processes) == 1
        source.write_text("two")
        await restarts(sup, server, lambda: other.write_text("two"))
        assert not said(sup, "server.py changed")


def test_a_file_written_after_each_start_is_put_off_ever_longer_and_never_ignored():
    writes, now, pauses = WatchLoopGuard(), 0, []
    for _ in range(20):
        now += 10
        if (verdict := writes.judge("state", now + 1, now)) != "restart":
            pauses.append((verdict, writes.pause("state")))
            writes.note_late_restart("state")
    assert pauses == [("put off", QUIET * 2**number) for number in range(8)]


def test_a_file_that_each_start_writes_ends_in_no_loop():
    writes, now = WatchLoopGuard(), 0
    for _ in range(20):
        now += 10
        verdict = writes.judge("state", now - 0.5, now)
        if verdict == "ignore":
            break
        if verdict == "put off":
            writes.note_late_restart("state")
    assert verdict == "ignore"
    assert writes.judge("source", now + 1, now) == "restart"
    assert writes.judge("state", now + 60, now) == "restart"  # someone's edit


def test_no_save_is_lost_however_fast_they_come():
    writes = WatchLoopGuard()
    verdicts = [writes.judge("source", time, time - 0.1) for time in range(100)]
    assert set(verdicts[:10]) == {"restart"} and "ignore" not in verdicts
    assert writes.judge("source", 100 + QUIET, 99) == "restart"


@pytest.mark.parametrize(
    ("line", "watch", "due"),
    [
        ("SyntaxError: '(' was never closed", "*.py", math.inf),
        ("IndentationError: unexpected indent", "*.py", math.inf),
        ("src/a.ts(3,1): error TS1005: ')' expected.", "*.ts", math.inf),
        ("./main.go:7:2: syntax error: unexpected }", "*.go", math.inf),
        ("ModuleNotFoundError: No module named 'x'", "*.py", 77),
        ("OSError: [Errno 98] Address already in use", "*.py", None),
        ("SyntaxError: Unexpected end of JSON input", "*.js", None),
        ('psycopg.errors.SyntaxError: syntax error at or near "x"', "*.py", None),
        ("SyntaxError: '(' was never closed", [], None),
    ],
)
def test_only_an_error_in_a_watched_source_is_not_retried(line, watch, due):
    entry = {"command": "x", "watch": watch, "restart": {"cooldown": 77}}
    config = load_config({"mcpServers": {"a": entry}}).servers["a"]
    ended = events.WorkerEnded(failure=Failure(cause="", exit_status=1, stderr=(line,)), now=0)
    launching = phases.Launching(phases.Attempt())
    phase, _ = transitions.step(launching, ended, config, transitions.PriorStarts())
    assert phase == phases.Failed(due) if due else isinstance(phase, phases.Waiting)


async def test_check_names_a_wrong_glob_and_one_without_a_file(bench):
    (bench.folder / "a.py").touch()
    report = await check_server(bench.entry(watch=["*.py", "[", "*.rs"]), project_dir=bench.folder)
    wrong, unmatched = report.warnings
    assert '"[" is no glob' in wrong and '"*.rs" matches no file' in unmatched


def test_wrap_shows_a_syntax_error_once_and_starts_at_the_next_save(bench):
    good = f"import runpy, sys\nsys.path.append({str(Path(SERVER).parent)!r})\n"
    good += f"runpy.run_path({SERVER!r}, run_name='__main__')\n"
    (source := bench.folder / "server.py").write_text(good)
    command = [sys.executable, "-S", "server.py", bench.command()[-1]]
    host = bench.host("wrap", "--watch", "*.py", "--", *command)
    old = host.text("pid")
    for text in ("def broken(:\n", good):
        source.with_suffix(".tmp").write_text(text)
        source.with_suffix(".tmp").replace(source)
        wait_for(lambda: "Fix its source" in bench.log.read_text())
    wait_for(lambda: bench.log.read_text().count("server.py changed") == 2)
    assert host.text("pid") != old
    assert bench.log.read_text().count("could not start") == 1
