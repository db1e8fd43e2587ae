"""`mcpsup.testing`, as an agent's author uses it."""

import re
import sys
from pathlib import Path
from typing import Annotated

import pytest
import trio

import mcpsup.sync
from mcpsup import testing
from tests.support.memory import outcome


@pytest.fixture
def shop(modern):
    server = testing.Server(modern=modern)
    server.orders = []

    @server.tool(read_only=True)
    async def price(item: str, count: int = 1):
        """What it costs."""
        return {"apple": 3}[item] * count

    @server.tool
    def order(item: str):
        server.orders.append(item)

    return server


def test_the_example_in_the_docs_passes():
    page = (Path(__file__).parents[2] / "docs/chaos.md").read_text()
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names := {})
    [test] = [one for name, one in names.items() if name.startswith("test_")]
    test()


async def test_functions_are_tools(shop, autojump_clock):
    async with mcpsup.open_supervisor(testing.config({"shop": shop})) as sup:
        price, _ = await sup.list_tools()
        assert (price.description, price.read_only) == ("What it costs.", True)
        assert price.input_schema["required"] == ["item"] and sup.status()["shop"].pid is None
        assert (await sup.call_tool("shop__price", {"item": "apple", "count": 2})).text == "6"
        assert (await sup.call_tool("shop__price", {"item": "pear"})).is_error


@pytest.mark.parametrize(
    ("fault", "restarts", "waited", "fails"),
    [
        (lambda server: server.kill(), 1, 0, False),
        (lambda server: server.cut(), 1, 0, False),
        (lambda server: server.freeze(), 1, 20, False),
        (lambda server: server.delay(5), 0, 5, False),
        (lambda server: server.pollute(), 0, 0, False),
        (lambda server: server.tear(), 1, 0, True),
        (lambda server: server.crash_during("order"), 1, 0, True),
    ],
    ids=["kill", "cut", "freeze", "delay", "pollute", "tear", "crash_during"],
)
async def test_each_fault_has_its_effect(fault, restarts, waited, fails, shop, autojump_clock):
    async with mcpsup.open_supervisor(testing.config({"shop": shop})) as sup:
        fault(shop)
        result = await outcome(sup.call_tool("shop__order", {"item": "apple"}))
        await sup.call_tool("shop__price", {"item": "apple"})
        assert (sup.status()["shop"].restarts, round(trio.current_time())) == (restarts, waited)
    assert isinstance(result, mcpsup.CallFailed) == fails and shop.orders == ["apple"]


def test_faults_come_from_the_hosts_thread_one_after_another(shop):
    with mcpsup.sync.open_supervisor(testing.config({"shop": shop})) as sup:
        sup.call_tool("shop__order", {"item": "apple"})
        shop.kill()
        shop.crash_during("price")
        assert sup.call_tool("shop__price", {"item": "apple"}).restarted


async def test_a_fault_for_a_server_that_is_down_meets_its_next_start(shop, autojump_clock):
    async with mcpsup.open_supervisor(testing.config({"shop": shop})) as sup:
        shop.kill()
        shop.kill()
        await sup.call_tool("shop__order", {"item": "apple"})
        assert sup.status()["shop"].restarts == 2


def test_a_mistake_in_a_test_is_raised(shop):
    with pytest.raises(mcpsup.NotFound):
        shop.crash_during("shop__order")
    with pytest.raises(mcpsup.NotFound):
        shop.calls("oder")
    with pytest.raises(mcpsup.ConfigError, match="timeout"):
        testing.config({"a": testing.Server(timeot=3)})


async def test_a_tool_that_exits_or_fails_a_test_does_not_end_the_supervisor(autojump_clock):
    server = testing.Server()

    @server.tool()
    def act(how: Annotated[str, {"unhashable": True}]):
        {"exit": sys.exit, "fail": pytest.fail}[how]("enough")

    async with mcpsup.open_supervisor(testing.config({"a": server})) as sup:
        with pytest.raises(mcpsup.CallFailed, match="status 1"):
            await sup.call_tool("a__act", {"how": "exit"})
        result = await sup.call_tool("a__act", {"how": "fail"})
    assert (result.is_error, result.text) == (True, "enough")


@pytest.mark.parametrize("fault", [testing.Server.tear, lambda one: one.crash_during("refuse")])
async def test_a_fault_for_a_call_waits_for_one_whatever_its_answer(fault, shop, autojump_clock):
    @shop.tool
    def refuse():
        raise mcpsup.ServerError(-32602, "no")

    fault(shop)
    async with mcpsup.open_supervisor(testing.config({"shop": shop})) as sup:
        await trio.sleep(100)
        assert (await outcome(sup.call_tool("shop__refuse"))).kind == "outcome_unknown"
