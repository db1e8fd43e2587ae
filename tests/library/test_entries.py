"""An entry that a host is given at run time is data."""

import json

import pytest

from mcpsup import Warned, check_server, open_supervisor
from tests.support.processes import until

TOKENS = {"A": "x${HOST_ONLY}", "B": "$${HOST_ONLY}", "C": "${file:/etc/hostname}", "D": "${UNSET}"}


@pytest.fixture(autouse=True)
def hosts_variable(monkeypatch):
    monkeypatch.setenv("HOST_ONLY", "private")


async def test_an_added_entry_is_expanded_only_on_request_unlike_the_defaults(bench):
    async def environment(name):
        return json.loads((await sup.call_tool(f"{name}__environment")).text)

    config, events = {"mcpServers": {}, "defaults": {"env": {"OURS": "${HOST_ONLY}"}}}, []
    async with open_supervisor(config, on_event=events.append) as sup:
        await sup.add_server("data", bench.entry(env=TOKENS))
        await sup.add_server("expanded", bench.entry(env={"A": TOKENS["A"]}), expand=True)
        assert (await environment("data")).items() >= (TOKENS | {"OURS": "private"}).items()
        assert (await environment("expanded"))["A"] == "xprivate"
        await until(lambda: len(events) > 4)
    warnings = [one.message for one in events if isinstance(one, Warned)]
    assert [one.partition(":")[0] for one in warnings] == [f"data.env.{name}" for name in TOKENS]
    assert "expand=True" in warnings[0]


@pytest.mark.parametrize(("expand", "sent"), [(False, "${HOST_ONLY}"), (True, "private")])
async def test_an_entry_that_is_only_checked_is_data_too(remote, expand, sent):
    report = await check_server(
        {"url": remote.url, "headers": {"X": "${HOST_ONLY}"}}, expand=expand
    )
    assert {visit.headers["x"] for visit in remote.visits} == {sent}
    assert bool(report.warnings) != expand
