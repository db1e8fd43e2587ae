import gc
import os
import shutil
from pathlib import Path

import pytest

from mcpsup.control import sockets
from tests.support.processes import Bench
from tests.support.remote import Remote

SLOW = tuple(
    line
    for line in Path(__file__).with_name("slow.txt").read_text().splitlines()
    if line.startswith("tests/")
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Leave the slow tests out, unless the command chooses tests by path, name or marker."""
    for item in items:
        if item.nodeid.startswith(SLOW):
            item.add_marker(pytest.mark.slow)
    has_paths = config.option.file_or_dir
    if not (has_paths or config.option.keyword or config.option.markexpr):
        config.option.markexpr = "not slow"
    gc.freeze()  # or else every full collection would go through all that has been imported


@pytest.fixture(autouse=True)
def own_state(tmp_path, monkeypatch):
    """No test sees the user's logins, settings or proxies."""
    for name in list(os.environ):
        if name.startswith("MCPSUP_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    # Or else each of some hundred commands would compile the package anew.
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.setenv("MCPSUP_HOME", str(tmp_path / "home"))
    spare_socket_folder = sockets.folders()[-1]
    yield
    shutil.rmtree(spare_socket_folder, ignore_errors=True)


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
