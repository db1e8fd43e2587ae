"""`add`, `remove`, and the ways to tell `check` what to check."""

import json
import os
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from click.testing import CliRunner

import mcpsup
from mcpsup.cli.main import mcpsup as group
from mcpsup.config.dialects.hosts import HOSTS
from mcpsup.config.discovery import user_file
from mcpsup.transports.local.environment import for_server
from tests.support.homes import is_owners_only, set_home
from tests.support.processes import MCPSUP, PATIENCE, alive, wait_for

MINE = '{\n  // mine\n  "mcpServers": {\n    "old": {"command": "x"}\n  }\n}\n'
SECRET = "sk-0123456789abcdef"
URL = "http://127.0.0.1:1/mcp"


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs a command in this process, for those that start no server."""
    monkeypatch.chdir(tmp_path)
    set_home(monkeypatch, tmp_path / "user")
    monkeypatch.setattr("mcpsup.platform.own_process.prepare", lambda: None)
    monkeypatch.setattr("mcpsup.cli.runner.collect_as_usual", lambda: None)

    def run(line, *words, status=0):
        result = CliRunner().invoke(group, [*line.split(), *words], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return run


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)
    return Path(name)


def entry(path="mcp.json", name="a"):
    return json.loads(Path(path).read_text())["mcpServers"][name]


def test_a_running_sidecar_gains_and_loses_a_server_and_the_file_is_the_same_again(bench):
    real = write(bench.folder / "real.json", '{\r\n\t// mine\r\n\t"mcpServers": {}\r\n}')
    real.chmod(0o640)
    (bench.folder / "mcp.json").symlink_to(real)
    before, host = real.read_bytes(), bench.host("serve", "-c", "mcp.json")
    done = bench.run("add", "-c", "mcp.json", "a", "--", *bench.command())
    assert done.returncode == 0 and "a__echo" in done.stdout
    wait_for(lambda: host.request("tools/list")["result"]["tools"])
    assert bench.run("remove", "-c", "mcp.json", "a").returncode == 0
    wait_for(lambda: not host.request("tools/list")["result"]["tools"])
    assert real.read_bytes() == before and real.stat().st_mode & 0o777 == 0o640
    assert (bench.folder / "mcp.json").is_symlink()


def test_a_server_is_tried_under_the_defaults_and_a_failure_saves_and_shows_no_secret(bench):
    path = Path(bench.write({"defaults": {"env": {"WHERE": "here"}}, "mcpServers": {}}))
    before, script = path.read_bytes(), 'echo "$WHERE $API_KEY" >&2; exit 3'
    done = bench.run("add", "-c", path, "a", "-e", f"API_KEY={SECRET}", "--", "sh", "-c", script)
    assert done.returncode == 1 and "here " in done.stdout and "--no-check" in done.stderr
    assert SECRET not in done.stdout + done.stderr and path.read_bytes() == before


def held_add(bench, name):
    """An `add` whose server has started, and answers once there is a file named "go"."""
    script = f'echo $$ > {name}.pid; until [ -e go ]; do sleep 0.02; done; exec "$@"'
    words = ["add", "-c", "mcp.json", name, "--", "sh", "-c", script, "sh", *bench.command(name)]
    return bench.spawn([*MCPSUP, *words], stdout=subprocess.DEVNULL)


def started(bench, name):
    path = bench.folder / f"{name}.pid"
    return wait_for(lambda: path.exists() and path.read_text().strip())


def test_edits_during_a_trial_are_all_kept_and_an_interrupted_add_leaves_nothing(bench):
    adds = {name: held_add(bench, name) for name in "abc"}
    pids = {name: started(bench, name) for name in adds}
    adds["c"].send_signal(signal.SIGINT)
    assert adds["c"].wait(PATIENCE) != 0 and not alive(pids["c"])
    assert not (bench.folder / "mcp.json").exists()
    path = write(bench.folder / "mcp.json", MINE)
    (bench.folder / "go").touch()
    assert [adds[name].wait(PATIENCE) for name in "ab"] == [0, 0]
    assert set(mcpsup.load_config(path).servers) == {"old", "a", "b"}


def test_a_server_is_not_saved_under_defaults_that_it_was_not_tried_with(bench):
    process = held_add(bench, "a")
    started(bench, "a")
    path = write(bench.folder / "mcp.json", text := '{"defaults": {"timeout": 1}}')
    (bench.folder / "go").touch()
    assert process.wait(PATIENCE) == 1 and path.read_text() == text


def test_a_strangers_defaults_do_not_reach_the_trial(bench):
    bench.write({"defaults": {"env": {"THEIRS": "1"}}, "mcpServers": {}}, ".mcp.json")
    script = '[ -z "$THEIRS" ] && exec "$@"'
    done = bench.run("add", "-s", "project", "a", "--", "sh", "-c", script, "sh", *bench.command())
    assert done.returncode == 0 and "mcpsup trust" in done.stderr
    assert mcpsup.discover_config(bench.folder).servers["a"].untrusted


def test_a_server_that_needs_a_login_is_saved_but_not_one_that_refuses_its_key(cli, remote):
    remote.protected = True
    assert "mcpsup login -c mcp.json a" in cli("add -c mcp.json a", remote.url)
    for header in ("Authorization: Bearer", "X-Api-Key:"):
        said = cli("add -c mcp.json b", remote.url, "-H", f"{header} {SECRET}", status=1)
        assert SECRET not in said and "mcpsup login" not in said
    assert list(mcpsup.load_config("mcp.json").servers) == ["a"]


def test_headers_reach_the_server_and_a_reference_is_saved_as_one(cli, remote, monkeypatch):
    monkeypatch.setenv("TOKEN", SECRET)
    cli("add --transport http a", remote.url, "--header", "X-Key: a:${TOKEN}")
    assert remote.visits[0].headers["X-Key"] == f"a:{SECRET}"
    assert entry(user_file())["headers"] == {"X-Key": "a:${TOKEN}"}
    assert is_owners_only(user_file())


def test_under_a_lock_file_add_shows_the_tools_and_says_how_to_accept_them(cli, remote):
    assert "mcpsup lock" not in cli("add -c mcp.json a", remote.url)
    cli("lock --yes -c mcp.json")
    said = cli("add -c mcp.json b", remote.url)
    assert "b__read" in said and "Run: mcpsup lock -c mcp.json b" in said
    assert "b__read" not in cli("tools -c mcp.json")
    cli("lock -c mcp.json b --yes")
    assert "b__read" in cli("tools -c mcp.json")
    assert "mcpsup lock -c mcp.json" in cli("remove -c mcp.json b")


def test_settings_are_saved_with_their_types(cli):
    settings = "replicas=2 stateful=false prefix=1 restart.maxRestarts=3 env.A.B=true idle_stop=5m"
    cli("add --no-check -c mcp.json a", *(f"--set={one}" for one in settings.split()), "uvx", "x")
    assert entry() == {
        "command": "uvx",
        "args": ["x"],
        "replicas": 2,
        "stateful": False,
        "prefix": "1",
        "restart": {"maxRestarts": 3},
        "env": {"A.B": "true"},
        "idleStop": "5m",
    }


def test_a_fixed_argument_is_saved_with_its_type(cli):
    typed = {"-1": -1, "0.5": 0.5, "null": None, '"7"': "7", "[1,2]": [1, 2], "true": True}
    typed |= {text: text for text in ("1.10", "007", "1e5", "NaN", "[x", "main")}
    flags = [f"--set=toolOverrides.t.arguments.a{n}={text}" for n, text in enumerate(typed)]
    cli("add --no-check -c mcp.json a", *flags, "x")
    assert list(entry()["toolOverrides"]["t"]["arguments"].values()) == list(typed.values())


@pytest.mark.parametrize(("flag", "given"), [("", "${WORD}"), ("--expand", "value")])
def test_an_argument_is_taken_as_typed_unless_it_is_to_expand(cli, monkeypatch, flag, given):
    monkeypatch.setenv("WORD", "value")
    cli(f"add --no-check {flag} a -- x -c -- ${{WORD}}")
    assert mcpsup.discover_config().servers["a"].args == ("-c", "--", given)


def test_relative_paths_work_from_any_folder_but_stay_relative_in_a_projects_file(cli, tmp_path):
    write("server.py", "")
    write(".env", "")
    cli("add --no-check a --set envFile=.env -- ./server.py")
    cli("add --no-check b -- python server.py")
    cli("add --no-check c -- python -m server")
    cli("add --no-check d -- npx -y @scope/server")
    cli("add --no-check -s project a -- ./server.py server.py")
    a, *others = (entry(user_file(), name) for name in "abcd")
    assert (a["command"], a["envFile"]) == (str(tmp_path / "server.py"), str(tmp_path / ".env"))
    assert [one.get("cwd") for one in others] == [str(tmp_path), str(tmp_path), None]
    assert entry(".mcp.json") == {"command": "./server.py", "args": ["server.py"]}


@pytest.mark.parametrize("flags", ["-s project", "-c .mcp.json"])
@pytest.mark.parametrize("state", ["new", "trusted", "untrusted", "changed"])
def test_an_edit_neither_loses_trust_nor_gives_it(cli, flags, state):
    if state != "new":
        write(".mcp.json", MINE)
    if state in ("trusted", "changed"):
        mcpsup.trust(".")
    if state == "changed":
        write(".mcp.json", MINE.replace('"x"', '"y"'))
    for line in (f"add --no-check {flags} a x", f"remove {flags} a"):
        cli(line)
        assert mcpsup.discover_config().project_file.trusted == (state in ("new", "trusted"))


def test_remove_finds_the_file_and_asks_if_both_have_the_name(cli):
    cli("add --no-check a x")
    assert "has this name too" in cli("add --no-check -s project a x")
    assert "--scope" in cli("remove a", status=2)
    cli("remove -s user a")
    assert ".mcp.json" in cli("remove a")
    assert "no server" in cli("remove a", status=2)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("old -- y", "already has"),
        ("-- npx -y x", "give a name"),
        (f"a -e A=1 B={SECRET} -- x", "Repeat -e"),
        (f"a -e {SECRET} -- x", "KEY=VALUE"),
        (f"a {URL} -H {SECRET}", "NAME: VALUE"),
        (f"a {URL} -e A={SECRET}", "--header"),
        ("a -t http -- x", "need a URL"),
        ("a npx -y x", "Put -- before"),
        ("a docker run -e A=1 image", "Put -- before"),
        ("a --set timout=3 -- x", '"timeout"'),
        ("a --set restart.polcy=never -- x", '"policy"'),
        ("a --set timeout=soon -- x", "expected seconds"),
        ("a --set startupWait=3 -- x", "one server"),
        ("a -s user -- x", "either"),
        ("a -- mcpsup serve -c mcp.json", "its own config"),
    ],
)
def test_bad_usage_is_explained_and_changes_nothing(cli, line, said):
    path = write("mcp.json", MINE)
    output = cli(f"add --no-check -c mcp.json {line}", status=2)
    assert said in output and SECRET not in output and path.read_text() == MINE


@pytest.mark.parametrize("text", [MINE[:-4], "[]", '{"mcpServers": []}', '{"name": "a package"}'])
def test_a_file_that_is_no_config_is_left_alone(cli, text):
    path = write("mcp.json", text)
    for line in ("add -c mcp.json a x", "remove -c mcp.json old"):
        assert "mcp.json" in cli(line, status=2) and path.read_text() == text


def test_a_read_only_file_is_not_replaced(cli):
    write("mcp.json", MINE).chmod(0o444)
    assert "read-only" in cli("remove -c mcp.json old", status=2)


@pytest.mark.parametrize("name", ["new/mcp.json", "mcp.toml"])
def test_a_new_file_is_still_a_config_without_its_last_server(cli, name):
    cli(f"add --no-check -c {name} a x")
    cli(f"remove -c {name} a")
    assert not mcpsup.load_config(name).servers


def test_an_entry_that_decides_the_dialect_is_not_removed_from_under_the_others(cli):
    servers = {"a": {"httpUrl": URL}, "b": {"command": "x", "timeout": 5000}}
    write("x.json", json.dumps({"mcpServers": servers}))
    assert "--dialect" in cli("remove -c x.json a", status=2)


@pytest.mark.parametrize("host", HOSTS)
def test_each_dialect_reads_back_what_was_added(cli, monkeypatch, host):
    monkeypatch.setenv("V", "value")
    path = HOSTS[host].files[-1].replace("~", "user").replace("@", "user")
    value = "value" if host in ("claude-desktop", "zed") else "${V}"
    cli(f"add --no-check -c {path} a -e V={value} --set timeout=90s -- x y")
    before = Path(path).read_bytes()
    cli(f"add --no-check -c {path} b {URL} -H K:{value}")
    a, b = mcpsup.load_config(path).servers.values()
    assert (a.command, a.args, a.timeout) == ("x", ("y",), 90)
    assert for_server(a, os.environ)["V"] == "value"
    assert (b.url, b.headers) == (URL, {"K": "value"}) and not mcpsup.load_config(path).warnings
    cli(f"remove -c {path} b")
    assert Path(path).read_bytes() == before


def test_an_entry_has_its_hosts_own_shape(cli):
    cli(f"add --no-check -c .codex/config.toml a {URL} -H", "Authorization: Bearer ${T}")
    codex = tomllib.loads(Path(".codex/config.toml").read_text())
    assert codex == {"mcp_servers": {"a": {"url": URL, "bearer_token_env_var": "T"}}}
    cli("add --no-check -c opencode.json a -e K=${V} -- x y")
    local = {"type": "local", "command": ["x", "y"], "environment": {"K": "{env:V}"}}
    assert json.loads(Path("opencode.json").read_text()) == {"mcp": {"a": local}}
    assert "denyTools" in cli(f"add --no-check -s project a --set denyTools=x {URL}")
    assert entry(".mcp.json") == {"type": "http", "url": URL, "denyTools": "x"}


@pytest.mark.parametrize(
    "line", ["-c .zed/settings.json a -e K=${V} x", "-c .gemini/settings.json a -e K=pa$word x"]
)
def test_what_a_dialect_cannot_say_is_refused(cli, line):
    said = cli(f"add --no-check {line}", status=2)
    assert "cannot be written" in said and "word" not in said


def test_a_host_that_would_not_get_the_server_is_named(cli):
    ours = {"command": "mcpsup", "args": ["serve", "--only", "old"]}
    write("user/.cursor/mcp.json", json.dumps({"mcpServers": {"mcpsup": ours}}))
    assert "--only a" in cli("add --no-check a x")


def test_check_takes_names(bench):
    bench.write({"mcpServers": {"notes": bench.entry(allowTools=["ecco"]), "b": {"comand": "x"}}})
    done = bench.run("check", "notes", "-c", "mcp.json")
    assert done.returncode == 0 and "1 server: 1 ok" in done.stdout and "ecco" in done.stdout


def test_check_takes_a_command(bench):
    done = bench.run("check", "--json", "--set", "allowTools=echo", "--", *bench.command())
    assert json.loads(done.stdout)["servers"][Path(sys.executable).name]["tools"] == ["echo"]


def test_check_takes_a_url_and_explains_a_wrong_name(cli, remote):
    said = cli("check", remote.url)
    assert "read, write" in said and "transport     http" in said
    write("mcp.json", MINE)
    assert '"old"' in cli("check -c mcp.json odl", status=2)
    assert "put -- before" in cli("check -c mcp.json uvx x", status=2)
    assert "alone" in cli("check -c mcp.json -- x", status=2)


def test_check_shows_an_override_that_names_nothing(cli, remote):
    said = cli(
        "check", "--set=toolOverrides.raed.name=x", "--set=toolOverrides.read.name=y", remote.url
    )
    assert '"raed"' in said and "y, write" in said


@pytest.mark.parametrize(("collisions", "status"), [("hash", 0), ("error", 1)])
def test_check_fails_a_server_whose_names_are_taken_if_that_is_an_error(
    cli, remote, collisions, status
):
    servers = {name: {"url": remote.url, "prefix": "same"} for name in "ab"}
    write("mcp.json", json.dumps({"nameCollisions": collisions, "mcpServers": servers}))
    said = cli("check -c mcp.json", status=status)
    assert "a: ok" in said and ("b: failed" in said) == bool(status) and "warning" in said


def test_help_has_every_command_once_in_a_group(cli):
    lines = cli("--help").partition("Set up servers:")[2].partition("Exit status")[0].split("\n")
    listed = [line.split()[0] for line in lines if line.startswith("  ") and line.strip()]
    assert sorted([*listed, "daemon"]) == sorted(group.list_commands(None))


@pytest.mark.parametrize("words", ["remove -c mcp.json o", "check -c mcp.json x o"])
def test_a_shell_completes_the_names_in_the_config(cli, words):
    write("mcp.json", MINE)
    env = {"_MCPSUP_COMPLETE": "bash_complete", "COMP_WORDS": f"mcpsup {words}"}
    env["COMP_CWORD"] = str(len(words.split()))
    assert CliRunner().invoke(group, env=env).output == "plain,old\n"
