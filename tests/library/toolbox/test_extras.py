import pytest

from tests.support.memory import Server, ignore, supervise


def with_resources(*names):
    server = Server()
    server.resources = [{"uri": f"x://{name}", "name": name} for name in names]
    return server


async def test_a_prompt_is_a_read_only_tool_that_takes_text(autojump_clock):
    server = Server()
    server.prompts = [{"name": "greet", "arguments": [{"name": "who", "required": True}]}]
    async with supervise(server) as sup:
        assert "a__greet_prompt" not in sup.toolbox()
        box = sup.toolbox(prompts_as_tools=True)
        tool = box["a__greet_prompt"]
        assert tool.read_only and tool.input_schema["required"] == ["who"]
        outcome = await box.run(tool.name, {"who": 7, "tone": None})
    assert outcome.output == "[user]\ngreet"
    assert server.received("prompts/get")[0]["params"]["arguments"] == {"who": "7"}


@pytest.mark.parametrize("usual", [False, True])
async def test_a_server_can_override_whether_its_prompts_are_tools(usual, autojump_clock):
    servers = {"a": Server(promptsAsTools=True), "b": Server(promptsAsTools=False)}
    async with supervise(servers) as sup:
        box = sup.toolbox(prompts_as_tools=usual)
        assert [name for name in box if name.endswith("_prompt")] == ["a__greet_prompt"]


async def test_resources_are_listed_searched_and_read(autojump_clock):
    server = with_resources("notes", "budget")
    server.resource_templates = [{"uriTemplate": "x://day/{n}", "name": "diary"}]
    async with supervise(server) as sup:
        box = sup.toolbox(resources_as_tools=True)
        assert (await box.run("mcpsup_list_resources")).output.splitlines() == [
            "x://notes [a] notes",
            "x://budget [a] budget",
            "x://day/{n} (template) [a] diary",
        ]
        found = await box.run("mcpsup_list_resources", {"query": "budgte"})
        assert found.output == "x://budget [a] budget"
        read = await box.run("mcpsup_read_resource", {"uri": "x://day/3"})
        assert read.output == "[resource x://day/3]\ndata"
        assert '"uri" must be given' in (await box.run("mcpsup_read_resource")).output


async def test_reading_keeps_to_the_calls_timeout(autojump_clock):
    server = with_resources("notes")
    server.on["resources/read"] = ignore
    async with supervise(server) as sup:
        box = sup.toolbox(resources_as_tools=True)
        outcome = await box.run("mcpsup_read_resource", {"uri": "x://notes"}, timeout=3)
    assert outcome.error.kind == "timeout" and "3 s" in outcome.output


@pytest.mark.parametrize("view", [[], ["a"], ["a", "b"]])
async def test_no_further_tool_reaches_beyond_its_view(view, autojump_clock):
    servers = {"a": Server(), "b": Server(), "other": with_resources("secret")}
    servers["other"].settings["start"] = "manual"
    async with supervise(servers) as sup:
        await sup.start("other")
        box = sup.toolbox(servers=view, resources_as_tools=True, servers_as_tools=True)
        for name in ("mcpsup_list_resources", "mcpsup_list_servers"):
            assert "other" not in (await box.run(name)).output
        await box.run("mcpsup_read_resource", {"uri": "x://secret"})
        assert not (await box.run("mcpsup_stop_server", {"server": "other"})).ok
        assert sup.status()["other"].state == "ready"
    assert servers["other"].received("resources/read") == []


async def test_a_model_starts_and_stops_only_manual_servers(autojump_clock):
    async with supervise({"a": Server(), "b": Server(start="manual")}) as sup:
        box = sup.toolbox(servers_as_tools=True)
        assert (await box.run("mcpsup_list_servers")).output.splitlines() == [
            "a: ready; 3 tools",
            "b: stopped; 0 tools; runs on request",
        ]
        started = await box.run("mcpsup_start_server", {"server": "b"})
        assert started.output == "b is ready, with 3 tools." and "b__read" in list(box)
        assert (await box.run("mcpsup_stop_server", {"server": "b"})).ok
        assert "b__read" not in list(box)
        assert "only the user" in (await box.run("mcpsup_stop_server", {"server": "a"})).output
        assert [status.state for status in sup.status().values()] == ["ready", "stopped"]


async def test_a_failed_start_tells_the_model_why(autojump_clock):
    server = Server(start="manual")
    server.failing_starts = 100
    async with supervise(server) as sup:
        box = sup.toolbox(servers_as_tools=True)
        outcome = await box.run("mcpsup_start_server", {"server": "a"})
        assert not outcome.ok and "status 1" in outcome.output
        assert "status 1" in (await box.run("mcpsup_list_servers")).output
