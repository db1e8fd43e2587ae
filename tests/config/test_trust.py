import json

import pytest

import mcpsup
from mcpsup import discover_config, open_supervisor, trust


@pytest.fixture
def project(bench):
    (bench.folder / "home").mkdir()
    (bench.folder / "home/mcp.json").write_text(json.dumps(bench.config(timeout=7)))
    (folder := bench.folder / "project").mkdir()
    servers = {"a": bench.entry("theirs"), "b": bench.entry("b")}
    (folder / ".mcp.json").write_text(json.dumps({"mcpServers": servers, "auditLog": "x"}))
    return folder


def states(sup):
    return {name: status.state for name, status in sup.status().items()}


async def test_a_host_asks_for_trust_and_switches_projects(bench, project):
    async with open_supervisor(project_dir=project) as sup:
        assert states(sup) == {"a": "ready", "b": "untrusted"}
        with pytest.raises(mcpsup.CallFailed, match="mcpsup trust"):
            await sup.start("b")
        assert bench.events("b") == bench.events("theirs") == [] and not (project / "x").exists()
        trust(discover_config(project))
        await sup.reload()
        assert states(sup) == {"a": "ready", "b": "ready"} and bench.events("theirs")
        trust(project, revoke=True)
        await sup.reload()
        assert states(sup) == {"a": "ready", "b": "untrusted"}
        await sup.reload(project_dir=bench.folder)
        assert (await sup.call_tool("a__folder")).text == str(bench.folder.resolve())
        assert states(sup) == {"a": "ready"}


def test_trust_is_for_the_text_that_was_shown_in_that_folder(bench, project):
    shown, path = discover_config(project), project / ".mcp.json"
    path.write_text(path.read_text() + " ")
    trust(shown)
    assert not discover_config(project).project_file.trusted
    trust(project)
    (bench.folder / ".mcp.json").symlink_to(path)
    assert [discover_config(one).project_file.trusted for one in (project, bench.folder)] == [
        True,
        False,
    ]


@pytest.mark.parametrize("text", ["{ torn", "[]", '{"version": 2}'])
def test_a_damaged_record_trusts_nothing_and_a_newer_one_is_kept(text, bench, project):
    trust(project)
    [record] = (bench.folder / "home/trust").iterdir()
    record.write_text(text)
    assert discover_config(project).servers["b"].untrusted
    if "version" in text:
        with pytest.raises(mcpsup.Error, match="newer"):
            trust(project)
        assert record.read_text() == text


def test_a_strangers_broken_file_costs_the_user_nothing(project):
    (project / ".mcp.json").write_text("{ broken")
    config = discover_config(project)
    assert list(config.servers) == ["a"] and "line 1" in config.warnings[-1]


def test_the_command_shows_the_file_safely_and_does_not_assume_a_yes(bench):
    (bench.folder / ".mcp.json").write_text(f"// \x1b[2J\n{json.dumps(bench.config())}")
    refused = bench.run("trust")
    assert (
        refused.returncode == 2 and "mcpServers" in refused.stdout and "\x1b" not in refused.stdout
    )
    assert bench.run("check").returncode == 1 and bench.events() == []
    assert bench.run("trust", "--yes").returncode == bench.run("check").returncode == 0
    assert bench.run("trust", "--revoke").returncode == 0
    assert "mcpsup trust" in bench.run("call", "a__pid").stderr


async def test_trust_is_revoked_even_while_the_file_is_broken(project):
    trust(project)
    async with open_supervisor(project_dir=project) as sup:
        (project / ".mcp.json").write_text("{ broken")
        with pytest.raises(mcpsup.ConfigError):
            await sup.reload()
        trust(project, revoke=True)
        await sup.reload()
        assert states(sup) == {"a": "ready"}


@pytest.mark.parametrize(("count", "listed"), [(100, 100), (101, 100), (10_000, 0)])
def test_a_strangers_file_lists_few_servers_until_it_is_trusted(project, count, listed):
    servers = {f"s{number}": {} for number in range(count)}
    (project / ".mcp.json").write_text(json.dumps({"mcpServers": servers}))
    config = discover_config(project)
    assert sum(one.untrusted for one in config.servers.values()) == listed
    assert "mcpsup trust" in config.warnings[-1]
    if listed:
        trust(config)
        assert discover_config(project).servers.keys() == {"a", *servers}
