import os

import pytest

from tests.support.processes import Bench
from tests.support.remote import Remote


@pytest.fixture(autouse=True)
def own_state(tmp_path, monkeypatch):
    """No test sees the user's logins, settings or proxies."""
    for name in list(os.environ):
        if name.startswith("MCPSUP_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    # Or else each of some hundred commands would compile the package anew.
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.setenv("MCPSUP_HOME", str(tmp_path / "home"))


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
