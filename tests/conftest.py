import gc
import inspect
import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import is_hypothesis_test
from trio._core import _run as scheduler

from mcpsup.control import sockets
from tests.support.processes import Bench
from tests.support.remote import Remote

SLOW = tuple(
    line
    for line in Path(__file__).with_name("slow.txt").read_text().splitlines()
    if line.startswith("tests/")
)
# Generated, large or on-disk inputs take long, and a plain `pytest` ignores the other folders.
NOT_FAST_FOLDERS = {"fuzz", "simulation", "cli", "config", "interop", "hosts", "limits"}
NOT_FAST_FILES = {"test_scale", "test_structure", "test_websocket_limits"}
# Fixtures and names that mean real processes, real sockets, which wait in real time, or seeds.
NOT_FAST_NAMES = {"bench", "subprocess", "executable", "remote", "listening", "simulate"}
NO_PROCESSES = "a test that starts a process must use the fixture `bench`"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Give the markers. Leave slow tests out, unless some are chosen by path, name or marker."""
    for item in items:
        if item.nodeid.startswith(SLOW):
            item.add_marker(pytest.mark.slow)
        elif _is_fast(item):
            item.add_marker(pytest.mark.fast)
    has_paths = config.option.file_or_dir
    if not (has_paths or config.option.keyword or config.option.markexpr):
        config.option.markexpr = "not slow"
    gc.freeze()  # or else every full collection would go through all that has been imported


def _is_fast(item):
    """Judged by its fixtures, and by the names in it and in the functions that it calls."""
    names = item.function.__code__.co_names
    called = filter(inspect.isfunction, map(vars(item.module).get, names))
    uses = {*item.fixturenames, *names, *(name for one in called for name in one.__code__.co_names)}
    is_elsewhere = item.path.parent.name in NOT_FAST_FOLDERS or item.path.stem in NOT_FAST_FILES
    return not (is_elsewhere or is_hypothesis_test(item.function)) and uses.isdisjoint(
        NOT_FAST_NAMES
    )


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
