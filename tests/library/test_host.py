"""A host's own name and state folder."""

import asyncio
import json
import os
import shlex

import pytest
import trio

import mcpsup
from mcpsup import aio, open_supervisor, sync, testing
from mcpsup.protocol.revisions import CLIENT_INFO
from tests.support.memory import Server
from tests.support.remote import browse

ME = {"name": "my-agent", "version": "2"}


def stored(home):
    return sorted(path.parent.name for path in home.rglob("*.json"))


def project_in(folder):
    folder.mkdir()
    entry = {"command": "never-run", "start": "manual"}
    (folder / ".mcp.json").write_text(json.dumps({"mcpServers": {"theirs": entry}}))
    return folder


def home_with(folder, server):
    folder.mkdir()
    entry = {"command": "never-run", "start": "manual"}
    (folder / "mcp.json").write_text(json.dumps({"mcpServers": {server: entry}}))
    return folder


def states(sup):
    return {name: one.state for name, one in sup.status().items()}


async def test_every_process_of_either_era_is_told_the_hosts_name(modern, autojump_clock):
    server, given = Server(modern=modern), dict(ME)
    async with open_supervisor(testing.config({"a": server}), client_info=given) as sup:
        given["name"] = "changed later"
        server.kill()
        await sup.call_tool("a__read")
        with sup.trace(preamble=True) as trace:
            assert modern or (await anext(trace)).message["params"]["clientInfo"] == ME
    told = {}
    for message in server.journal:
        params = message.get("params", {})
        if info := params.get("clientInfo") or params.get("_meta", {}).get(CLIENT_INFO):
            told.setdefault(message["pid"], []).append(info)
    assert len(told) == 2 and all(one == ME for infos in told.values() for one in infos)


async def test_a_login_is_made_in_the_hosts_name_and_kept_in_its_home(remote, tmp_path):
    remote.protected = True
    me = {"name": "my agent\r\nx: é", "title": "My Agent", "version": "2"}
    mine, others = tmp_path / "mine", tmp_path / "others"
    async with (
        open_supervisor(remote.config(), home=mine, client_info=me) as sup,
        open_supervisor(remote.config(), home=others, client_info=me) as other,
    ):
        await sup.login("a", on_url=browse)
        assert (await sup.call_tool("a__read")).text == "read"
        with pytest.raises(mcpsup.CallFailed) as refusal:
            await other.start("a")
        assert refusal.value.kind == "needs_auth"
        await other.logout("a")
        await sup.restart("a")
        [file] = (mine / "tokens").glob("*.json")
        assert json.loads(file.read_text())["access_token"]
        await sup.logout("a")
        assert not json.loads(file.read_text())["access_token"]
    assert remote.seen("POST /registration")[0].message["client_name"] == "My Agent"
    assert all(one.message["params"]["clientInfo"] == me for one in remote.seen("initialize"))
    agents = {
        one.headers["user-agent"] for one in remote.visits if one.what != "GET /authorization"
    }
    assert agents == {f"my-agent-x/2 mcpsup/{mcpsup.__version__}"}
    assert not (tmp_path / "home").exists()


async def test_a_check_has_the_hosts_name_and_the_logins_of_its_home(remote, tmp_path):
    remote.protected = True
    async with open_supervisor(remote.config(), home=tmp_path / "mine") as sup:
        await sup.login("a", on_url=browse)
    assert not (await mcpsup.check_server(remote.config(), home=tmp_path / "others")).ok
    assert (await mcpsup.check_server(remote.config(), home=tmp_path / "mine", client_info=ME)).ok
    assert remote.seen("initialize")[-1].message["params"]["clientInfo"] == ME
    assert not (tmp_path / "home").exists()


async def test_supervisors_inside_one_another_keep_to_their_own_homes(tmp_path):
    def opened(name, **options):
        config = testing.config({name: Server()}, savedCatalog=True)
        return open_supervisor(config, **options)

    async def open_another(process):
        async with opened("from-a-callback"):
            pass

    environment = dict(os.environ)
    async with (
        opened("first", home=tmp_path / "first", on_start=open_another),
        opened("second", home=str(tmp_path / "second")),
        opened("usual"),
    ):
        assert os.environ == environment
    counts = [len(stored(tmp_path / name)) for name in ("first", "second", "home")]
    assert counts == [1, 1, 2]


async def test_the_users_config_and_trust_are_those_of_the_home(tmp_path):
    project, moved = project_in(tmp_path / "project"), project_in(tmp_path / "moved")
    one, two = home_with(tmp_path / "one", "first"), home_with(tmp_path / "two", "second")
    async with (
        open_supervisor(project_dir=project, home=one) as first,
        open_supervisor(project_dir=project, home=two) as second,
    ):
        mcpsup.trust(project, home=one)
        await first.reload()
        await second.reload()
        assert states(first) == {"first": "stopped", "theirs": "stopped"}
        assert states(second) == {"second": "stopped", "theirs": "untrusted"}
        await first.reload(project_dir=moved)
        assert states(first) == {"first": "stopped", "theirs": "untrusted"}
    assert not (tmp_path / "home").exists()


async def test_a_discovered_config_stays_with_its_home(tmp_path):
    project, home = project_in(tmp_path / "project"), home_with(tmp_path / "mine", "first")
    config = mcpsup.discover_config(project, home=home)
    mcpsup.trust(config)
    async with open_supervisor(config) as sup:
        await sup.reload()
        assert states(sup) == {"first": "stopped", "theirs": "stopped"}
    assert not (tmp_path / "home").exists()


def test_a_hint_names_a_command_that_works_on_the_same_home(tmp_path):
    home = tmp_path / "my home"
    [warning] = mcpsup.discover_config(project_in(tmp_path / "project"), home=home).warnings
    assert warning.endswith(f"run: MCPSUP_HOME={shlex.quote(str(home))} mcpsup trust")


def test_the_bridges_take_a_name_and_a_home(tmp_path):
    servers = [Server(), Server()]
    configs = [testing.config({"a": one}, savedCatalog=True) for one in servers]

    async def main():
        async with aio.open_supervisor(configs[0], home=tmp_path / "aio", client_info=ME):
            sync.open_supervisor(configs[1], home=tmp_path / "sync", client_info=ME).close()

    asyncio.run(main())
    assert [one.received("initialize")[0]["params"]["clientInfo"] for one in servers] == [ME, ME]
    assert stored(tmp_path / "aio") == stored(tmp_path / "sync") == ["catalogs"]
    assert not (tmp_path / "home").exists()


async def test_a_relative_home_stays_where_it_was_at_the_opening(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = testing.config({"a": Server(start="manual")}, savedCatalog=True)
    async with open_supervisor(config, home="state") as sup:
        monkeypatch.chdir(project_in(tmp_path / "elsewhere"))
        await sup.start("a")
    assert stored(tmp_path / "state") == ["catalogs"]


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"client_info": "me"}, TypeError, "must be a dict"),
        ({"client_info": {}}, ValueError, 'needs a "name"'),
        ({"client_info": {"name": "me", "version": 2}}, TypeError, '"version"'),
        ({"client_info": {"name": "me", "icons": object()}}, TypeError, "JSON"),
        ({"client_info": {"name": "m" * 70_000}}, ValueError, "64 KiB"),
        ({"home": 3}, TypeError, "path of a folder"),
        ({"home": ""}, ValueError, "path of a folder"),
        ({"home": __file__}, mcpsup.ConfigError, "not a folder"),
        ({"home": f"{__file__}/below"}, mcpsup.ConfigError, "not a folder"),
    ],
)
def test_a_bad_name_or_home_is_refused_before_any_start(options, error, words):
    server = Server()
    with pytest.raises(error, match=words):
        sync.open_supervisor(testing.config({"a": server}), **options)
    assert server.processes == []


async def test_the_status_has_the_transport_before_any_start():
    entries = {
        "stdio": {"command": "never-run"},
        "http": {"url": "http://127.0.0.1:1/mcp"},
        "sse": {"url": "http://127.0.0.1:1/mcp", "type": "sse"},
        "ws": {"url": "ws://127.0.0.1:1/mcp"},
    }
    async with open_supervisor(testing.config({"memory": Server()})) as sup:
        async with trio.open_nursery() as nursery:
            for name, entry in entries.items():
                nursery.start_soon(sup.add_server, name, entry | {"start": "manual"})
        assert {name: one.transport for name, one in sup.status().items()} == {
            name: name for name in ["memory", *entries]
        }


async def test_the_status_has_the_transport_that_was_negotiated(bench):
    base = bench.listen(bench.config()).url
    entries = {"http": {"url": f"{base}/mcp"}, "sse": {"url": f"{base}/sse"}}
    async with open_supervisor({"mcpServers": entries}, strict=True) as sup:
        await sup.stop("sse")
        assert [one.transport for one in sup.status().values()] == list(entries)
    assert json.loads(bench.run("status", "--json").stdout)["servers"]["a"]["transport"] == "stdio"
