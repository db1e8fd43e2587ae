import pytest

from tests.support.recordings import Trace


@pytest.fixture
def trace(tmp_path):
    return Trace(tmp_path / "a.jsonl")


@pytest.fixture
def either(tmp_path, modern):
    """A trace of each era."""
    return Trace(tmp_path / "a.jsonl", modern=modern)
