"""A few seeds. CI runs more, with tests/simulation/run.py."""

import pytest

from tests.simulation.world import complaints, simulate, trace


@pytest.mark.parametrize("seed", range(20))
def test_the_guarantees_hold(seed):
    assert complaints(seed) == []


@pytest.mark.parametrize("seed", range(3))
def test_the_same_seed_gives_the_same_trace(seed):
    first, other, again = (trace(simulate(one)) for one in (seed, seed + 100, seed))
    assert first == again != other
