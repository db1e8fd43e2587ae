import logging
import signal

import pytest
import trio

import mcpsup
from mcpsup import open_supervisor
from tests.support.processes import alive


async def test_the_library_prints_nothing_and_touches_no_global_setting(bench, capfd):
    def settings():
        return list(map(signal.getsignal, signal.valid_signals())), logging.root.handlers[:]

    config = bench.config({"banner": "hello\n"}, unknown=1)
    before = settings()
    async with open_supervisor(mcpsup.load_config(bench.write(config))) as sup:
        assert settings() == before
        await sup.call_tool("a__say", {"stderr": "a log line\n"})
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("error", [KeyError("mine"), KeyboardInterrupt()])
async def test_the_hosts_exception_comes_out_as_itself(bench, error):
    with pytest.raises(type(error)) as raised:
        async with open_supervisor(bench.config(), on_event=lambda event: None) as sup:
            pid = sup.status()["a"].pid
            raise error
    assert raised.value is error and error.__context__ is None and not alive(pid)


async def test_the_hosts_own_exception_group_is_neither_wrapped_nor_unwrapped():
    with pytest.RaisesGroup(OSError, match="mine"):
        async with open_supervisor({}):
            raise ExceptionGroup("mine", [OSError()])


@pytest.mark.parametrize("moment", [0, 0.001, 0.01, 0.05])
async def test_opening_can_be_cancelled_at_any_moment(bench, moment):
    with trio.move_on_after(moment) as scope:
        async with open_supervisor(bench.config({"delay": 60})):
            pytest.fail("the server cannot have started")
    assert scope.cancelled_caught and not any(alive(entry["pid"]) for entry in bench.journal())


async def test_a_bad_entry_fails_alone_unless_strict(bench):
    config = {"mcpServers": {"a": bench.entry(), "bad": {"comand": "x"}}}
    async with open_supervisor(config) as sup:
        assert [status.state for status in sup.status().values()] == ["ready", "failed"]
    with pytest.raises(mcpsup.ConfigError, match='Did you mean "command"'):
        async with open_supervisor(config, strict=True):
            pass


async def test_servers_are_added_and_removed_at_run_time(bench):
    async with open_supervisor({"defaults": {"allowTools": ["pid"]}}) as sup:
        events = sup.events()
        await sup.add_server("a", bench.entry())
        [tool] = await sup.list_tools()
        assert (tool.name, tool.server, tool.description, tool.read_only) == (
            "a__pid",
            "a",
            "Does pid.",
            True,
        )
        tool.input_schema.clear()
        assert (await sup.list_tools())[0].input_schema, "the host gets a copy"
        for name, entry in (("a", bench.entry()), ("b", {"args": []})):
            with pytest.raises(mcpsup.ConfigError):
                await sup.add_server(name, entry)
        pid = (await sup.call_tool("a__pid")).text
        await sup.remove_server("a")
        assert not alive(pid) and sup.status() == {} and await sup.list_tools() == []
        await sup.add_server("a", bench.entry(), wait=False)
        assert (await sup.call_tool("a__pid")).text != pid
    changes = [event async for event in events if isinstance(event, mcpsup.CatalogChanged)]
    assert changes == [mcpsup.CatalogChanged(server="a", kind="tools")] * 3


@pytest.mark.parametrize("on_event", [lambda event: 1 / 0, lambda event: trio.sleep_forever()])  # noqa: ASYNC105
async def test_a_broken_or_stuck_event_callback_harms_nothing(bench, on_event):
    async with open_supervisor(bench.config(), on_event=on_event) as sup:
        await sup.restart("a")
        assert (await sup.call_tool("a__echo", {"text": "fine"})).text == "fine"
    assert sup.status()["a"].state == "stopped"
