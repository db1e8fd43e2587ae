"""Calls that wait for a server's first list."""

import pytest
import trio
from trio.testing import MockClock

from tests.support.memory import Server, supervise, together
from tests.support.work import steps


@pytest.mark.parametrize("apart", [0, 0.001])
@pytest.mark.parametrize("settings", [{}, {"replicas": 2}, {"start": "lazy"}])
def test_each_costs_the_same_however_many_wait(settings, apart):
    async def call(count):
        (server := Server(**settings)).start_delay = 5
        async with supervise(server, wait=False) as sup:
            calls = [sup.call_tool("a__read") for _ in range(count)]
            assert [one.text for one in await together(*calls, apart=apart)] == ["read"] * count

    def cost(count):
        return steps(lambda: trio.run(call, count, clock=MockClock(autojump_threshold=0)))

    cost(1)  # imports
    assert cost(160) < 4 * cost(40)
