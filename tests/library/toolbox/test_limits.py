"""A host's own measure of length, and an API's limit on the number of tools."""

import pytest

from mcpsup import Warned, testing
from tests.support.memory import Server, supervise


def words(text):
    return len(text.split())


def parrot(**settings):
    server = testing.Server(**settings)

    @server.tool
    def say(text: str):
        return text

    return {"a": server}


@pytest.mark.parametrize("count", [1, 49, 50, 51, 100_000])
async def test_an_output_fills_the_limit_in_the_hosts_unit(count):
    measured = []

    def length(text):
        measured.append(len(text))
        return words(text)

    async with supervise(parrot()) as sup:
        box = sup.toolbox(max_chars=50, length=length)
        outcome = await box.run("a__say", {"text": "parrot " * count})
    assert words(outcome.output) == min(count, 50) and outcome.truncated == (count > 50)
    assert ("[Truncated" in outcome.output) == outcome.truncated and max(measured) < 1000


async def test_a_servers_limit_holds_too_and_stays_in_characters():
    async with supervise(parrot(maxResultChars=200)) as sup:
        box = sup.toolbox(max_chars=50, length=words)
        long, many = [await box.run("a__say", {"text": one}) for one in ("x" * 999, "x " * 60)]
    assert len(long.output) == 200 and many.truncated and words(many.output) <= 50


async def test_a_measure_that_fails_loses_no_result():
    async with supervise(parrot()) as sup:
        outcome = await sup.toolbox(length=lambda text: 1 / 0).run("a__say", {"text": "hello"})
        assert "length callback failed" in sup.seen(Warned)[0].message
    assert outcome.output == "hello"


@pytest.mark.parametrize(
    ("count", "api", "warnings"), [(128, "openai", 0), (129, "openai", 1), (129, "anthropic", 0)]
)
async def test_more_tools_than_openai_takes_are_reported_once(count, api, warnings):
    tools = [{"name": f"t{number}", "inputSchema": {"type": "object"}} for number in range(count)]
    async with supervise(Server(tools=tools)) as sup:
        box = sup.toolbox()
        assert len(box.definitions(api)) == len(box.definitions(api)) == count
        told = [one.message for one in sup.seen(Warned)]
    assert len(told) == warnings and all("128" in one and "progressive" in one for one in told)
