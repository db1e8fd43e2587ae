import gc
import inspect
import os
import random
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import is_hypothesis_test
from trio._core import _run as scheduler

from mcpsup.control import sockets
from tests.support import left_out, text_files
from tests.support.homes import set_home
from tests.support.processes import IS_WINDOWS, Bench
from tests.support.remote import Remote

sys.dont_write_bytecode = False  # or else each worker of each run would rewrite every assertion
socket.getfqdn = str  # http.server looks up its own name, for 35 s on GitHub's macOS runners
if IS_WINDOWS:
    text_files.use_posix_defaults()

SLOW = tuple(
    line
    for line in Path(__file__).with_name("slow.txt").read_text().splitlines()
    if line.startswith("tests/")
)
# Generated, large or on-disk inputs take long, and a plain `pytest` ignores the other folders.
NOT_FAST_FOLDERS = {"fuzz", "simulation", "cli", "config", "testing", "interop", "hosts", "limits"}
NOT_FAST_FOLDERS |= {"contain", "windows"}
NOT_FAST_FILES = {"test_scale", "test_structure", "test_watch", "test_websocket_limits"}
# Fixtures and names that mean real processes, real sockets, which wait in real time, or seeds.
NOT_FAST_NAMES = {"bench", "subprocess", "executable", "remote", "listening", "simulate"}
NOT_FAST_NAMES |= {"steps", "traced"}  # which count work and memory, and so slow them down
NO_PROCESSES = "a test that starts a process must use the fixture `bench`"


def pytest_configure(config):
    config.pluginmanager.register(left_out)


def pytest_ignore_collect(collection_path, config):
    """`-m fast` saves the time to import what has no such test."""
    is_skipped = config.option.markexpr == "fast" and collection_path.suffix == ".py"
    return (is_skipped and _has_no_fast_test(collection_path)) or None


def _has_no_fast_test(path):
    return path.parent.name in NOT_FAST_FOLDERS or path.stem in NOT_FAST_FILES


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Give the markers. Leave slow tests out, unless some are chosen by path, name or marker."""
    for item in items:
        if item.nodeid.startswith(SLOW):
            item.add_marker(pytest.mark.slow)
        elif isinstance(item, pytest.Function) and _is_fast(item):
            item.add_marker(pytest.mark.fast)
    has_paths = config.option.file_or_dir
    if not (has_paths or config.option.keyword or config.option.markexpr):
        config.option.markexpr = "not slow"
    gc.freeze()  # or else every full collection would go through all that has been imported


def _is_fast(item):
    """Judged by its fixtures, and by the names in it and in the functions that it calls."""
    names = _names(item.function.__code__)
    called = filter(inspect.isfunction, map(vars(item.module).get, names))
    uses = {*item.fixturenames, *names, *(name for one in called for name in _names(one.__code__))}
    is_long = _has_no_fast_test(item.path) or is_hypothesis_test(item.function)
    return not is_long and uses.isdisjoint(NOT_FAST_NAMES)


def _names(code):
    inner = filter(inspect.iscode, code.co_consts)
    return [*code.co_names, *(name for one in inner for name in _names(one))]


@pytest.fixture(autouse=True)
def refused_starts(request):
    """Fail a `fast` test that tries to start a process, even if the product catches the error."""
    attempts = []

    def refuse(*arguments, **options):
        attempts.append(arguments)
        raise RuntimeError(NO_PROCESSES)

    with pytest.MonkeyPatch.context() as patch:
        if request.node.get_closest_marker("fast"):
            patch.setattr(subprocess.Popen, "__init__", refuse)
            for name in ("fork", "forkpty", "posix_spawn", "posix_spawnp", "system"):
                if hasattr(os, name):
                    patch.setattr(os, name, refuse)
        yield attempts
    assert not attempts, NO_PROCESSES


@pytest.fixture(autouse=True)
def own_state(tmp_path, monkeypatch):
    """No test sees the user's logins, settings or proxies."""
    for name in list(os.environ):
        if name.startswith(("MCPSUP_", "OTEL_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    # Or else each of some hundred commands would compile the package anew.
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.setenv("MCPSUP_HOME", str(tmp_path / "home"))
    if IS_WINDOWS:  # where a test that sets HOME alone would reach the user's own files
        set_home(monkeypatch, tmp_path / "user")
    spare_socket_folder = sockets.folders()[-1]
    yield
    shutil.rmtree(spare_socket_folder, ignore_errors=True)


@pytest.fixture(autouse=True)
def seeded_order(monkeypatch):
    """trio runs tasks in a random order. With a seed, a failure can be repeated."""
    seed = os.environ.get("ORDER_SEED", "0")
    monkeypatch.setattr(scheduler, "_ALLOW_DETERMINISTIC_SCHEDULING", True)
    test = os.environ["PYTEST_CURRENT_TEST"]
    scheduler._r.seed(f"{seed} {test}")
    random.seed(f"{seed} {test}")  # for the backoff's jitter


@pytest.fixture
def remote():
    with Remote() as server:
        yield server


@pytest.fixture
def bench(tmp_path):
    bench = Bench(tmp_path)
    with bench.stack:
        yield bench


@pytest.fixture(params=[False, True], ids=["legacy", "modern"])
def modern(request):
    return request.param
