import pytest

from tests.support.processes import Bench


@pytest.fixture
def bench(tmp_path):
    bench = Bench(tmp_path)
    with bench.stack:
        yield bench


@pytest.fixture(params=[False, True], ids=["legacy", "modern"])
def modern(request):
    return request.param
