"""What a server in real bubblewrap can reach, and that it is supervised like any other."""

import ctypes
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import trio

from mcpsup import CallFailed, ConfigError, check_server, load_config, open_supervisor
from mcpsup.control import sockets
from tests.support.processes import alive, freeze, send, until, wait_for

PROBE = str(Path(__file__).with_name("sandbox_probe.py"))
HTTP_SERVER = str(Path(__file__).parents[1] / "support/http_server.py")
DENIED = "denied"


@pytest.fixture
def work(bench):
    (folder := bench.folder / "work").mkdir()
    return folder


@pytest.fixture
def user(bench, monkeypatch):
    """A home folder with a secret in it, and mcpsup's state in the usual place."""
    (home := bench.folder / "user").mkdir()
    (home / "secret").write_text("made up")
    for name in [one for one in os.environ if one.startswith(("XDG_", "MCPSUP_HOME"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(home))
    bench.env = dict(os.environ)
    yield home
    shutil.rmtree(sockets.folders()[-1], ignore_errors=True)


def entry(cwd, sandbox, *args, **settings):
    usual = {"command": sys.executable, "args": ["-S", PROBE, *args], "protocol": "legacy"}
    return {**usual, "cwd": str(cwd), "sandbox": sandbox, **settings}


def config(*args, **settings):
    return {"mcpServers": {"a": entry(*args, **settings)}}


async def do(sup, code):
    return json.loads((await sup.call_tool("a__do", {"code": code})).text)


def ask(host, code):
    return json.loads(host.text("a__do", code=code))


def read(path):
    return f"Path({str(path)!r}).read_text()"


def write(path):
    return f"Path({str(path)!r}).write_text('x')"


def connect(address, family="AF_INET"):
    return f"socket.socket(socket.{family}).connect({address!r})"


def tree(pid):
    return [pid, *(one.pid for one in psutil.Process(pid).children(recursive=True))]


async def test_by_default_it_has_nothing_of_the_users(user, work):
    with socket.create_server(("127.0.0.1", 0)) as mock:
        async with open_supervisor(config(work, True)) as sup:
            for code in (
                *(read(user / "secret"), write(user / "new"), write("new")),
                *(write(work.parent / "beside"), connect(mock.getsockname())),
            ):
                assert await do(sup, code) == DENIED, code
            for path in ("/", "/usr", "/proc/sys/kernel/core_pattern", "/proc/sysrq-trigger"):
                assert await do(sup, f"os.access({path!r}, os.W_OK)") is False, path
            assert await do(sup, read("/proc/self/stat") + ".split()[6]") == "0"  # no terminal
            in_etc = await do(sup, "os.listdir('/etc') + os.listdir('/etc/ssl')")
            assert "passwd" in in_etc and not {"shadow", "ssh", "private"} & {*in_etc}
            status = await do(sup, read("/proc/self/status"))
            assert "CapEff:\t0000000000000000" in status and "NoNewPrivs:\t1" in status
            assert await do(sup, "[p for p in os.listdir('/proc') if p.isdigit()]") == ["1", "2"]
            assert await do(sup, "os.readlink('/proc/self/ns/ipc')") != str(
                Path("/proc/self/ns/ipc").readlink()
            )
            assert await do(sup, write(private := f"/tmp/{work.parent.name}-private")) == 1
            assert not Path(private).exists()


async def test_it_has_what_it_was_given_and_no_exception_from_that(user, work):
    for folder in (user / "notes", work / "kept", work / "private"):
        folder.mkdir()
        (folder / "file").write_text("text")
    (user / "link").symlink_to("notes")
    rules = {"read": "~/link", "write": ".", "denyWrite": "kept/file", "denyRead": "private"}
    with socket.create_server(("127.0.0.1", 0)) as mock:
        async with open_supervisor(config(work, rules | {"network": True})) as sup:
            assert await do(sup, read(user / "link/file")) == "text"
            assert await do(sup, write("new")) == 1 and (work / "new").exists()
            assert await do(sup, connect(mock.getsockname())) is None
            for code in (
                *(write(user / "link/file"), read(user / "secret"), write("kept/file")),
                *(read("private/file"), "os.rename('kept', 'aside')"),
            ):
                assert await do(sup, code) == DENIED, code


@pytest.mark.parametrize("name", ["API_KEY", "odd.name"])
async def test_its_variables_reach_it_alone(work, name):
    async with open_supervisor(config(work, True, env={name: "made-up"})) as sup:
        assert await do(sup, f"os.environ[{name!r}]") == "made-up"
        outside = psutil.Process(sup.status()["a"].pid)
        assert "made-up" not in str([outside.cmdline(), outside.environ()])


@pytest.mark.parametrize("given", ["~", "/", "/tmp", "link"])
def test_mcpsups_state_sockets_and_config_are_out_of_reach(bench, user, work, given):
    (work / "link").symlink_to(user)
    (env_file := user / ".env").write_text("A=1")
    rules = {"write": [given, str(user)] if given == "/" else [given]}
    servers = config(work, rules, envFile=str(env_file))
    path = bench.write(servers | {"auditLog": "audit.jsonl"}, "user/mcp.json")
    host = bench.host("serve", "-c", path)
    state = user / ".local/state/mcpsup"
    [control] = wait_for(lambda: [s for one in sockets.folders() for s in one.glob("*.sock")])
    assert ask(host, read(user / "secret")) == "made up"
    assert ask(host, write(user / "new")) == 1
    assert list(state.iterdir()) and ask(host, f"os.listdir({str(state)!r})") == []
    for code in (
        *(connect(str(control), "AF_UNIX"), write(state / "new"), read(user / "audit.jsonl")),
        *(write(path), write(env_file), f"os.unlink({path!r})"),
        write(user / ".config/mcpsup/mcp.json"),
        f"os.rename({str(user / '.local')!r}, {str(user / 'aside')!r})",
    ):
        assert ask(host, code) == DENIED, code


async def test_a_hosts_own_state_is_out_of_reach(work):
    (home := work / "state").mkdir()
    (home / "token").write_text("made up")
    async with open_supervisor(config(work, {"read": [".", "state/token"]}), home=home) as sup:
        assert await do(sup, read("state/token")) == DENIED


def test_a_lock_is_protected_and_so_is_a_config_that_the_user_replaces(bench, work):
    path = bench.write(servers := config(work, {"write": "."}), "work/mcp.json")
    assert bench.run("lock", "--yes", "-c", path).returncode == 0
    host = bench.host("serve", "-c", path)
    assert [ask(host, write(one)) for one in (path, "mcp.lock.json")] == [DENIED] * 2
    processes = tree(host.process.pid)
    Path(bench.write(servers, "work/saved")).replace(path)
    wait_for(lambda: "must protect the new" in bench.log.read_text())
    wait_for(lambda: not all(map(alive, processes)))
    assert ask(host, write(path)) == DENIED


def test_a_config_that_it_could_have_written_is_not_loaded_until_it_is_trusted(bench, work):
    path = bench.write(config(work, {"write": "."}), "work/mcp.json")
    host = bench.host("serve", "-c", path)
    saved = bench.write(config(work, {"write": "."}), "work/saved")
    ask(host, f"Path({saved!r}).write_text({json.dumps(config(work, False))!r})")
    Path(saved).replace(path)
    wait_for(lambda: "may have changed it" in bench.log.read_text())
    wait_for(lambda: "must protect the new" in bench.log.read_text())
    with pytest.raises(ConfigError, match="mcpsup trust"):  # as at a later start
        load_config(path)
    assert ask(host, "os.getpid()") == 2
    assert bench.run("trust", "--yes", path).returncode == 0
    wait_for(lambda: ask(host, "os.getpid()") != 2)


@pytest.mark.parametrize("place", [".own/mcp.json", "mcp.json"])
async def test_a_save_that_it_cannot_reach_needs_no_trust(bench, work, place):
    (work / ".own").mkdir()
    path = bench.write(servers := config(work, {"write": "."}), f"work/{place}")
    async with open_supervisor(path):
        bench.write(servers, f"work/{place}")  # in place
        if place != "mcp.json":
            Path(bench.write(servers, "work/.own/saved")).replace(path)
        assert load_config(path).servers
    Path(bench.write(servers, "work/saved")).replace(path)
    assert load_config(path).servers


async def test_a_secrets_script_that_it_could_have_written_is_not_run(bench, work):
    (script := work / "fetch.sh").write_text("echo made-up")
    (link := work / "link.sh").symlink_to(script)
    servers = config(work, {"write": "."}, env={"KEY": "${secret:key}"}, restart="never")
    async with open_supervisor(servers | {"secrets": {"key": {"command": ["sh", str(link)]}}}) as s:
        assert "could replace the link" in s.status()["a"].last_failure.cause
    servers["secrets"] = {"key": {"command": ["sh", str(script)]}}
    async with open_supervisor(servers) as sup:
        assert await do(sup, write(script)) == DENIED
        Path(shutil.copy(script, work / "saved")).replace(script)
    async with open_supervisor(servers) as sup:
        assert "may have changed it" in sup.status()["a"].last_failure.cause


async def test_it_does_not_start_if_the_config_in_its_reach_cannot_be_recorded(bench, work):
    (home := bench.folder / "state").mkdir()
    (home / "exposed").touch()
    path = bench.write(config(work, {"write": "."}, restart="never"), "work/mcp.json")
    async with open_supervisor(path, home=home) as sup:
        assert "cannot be enforced" in sup.status()["a"].last_failure.cause


async def test_a_file_that_is_given_to_inline_code_is_not_taken_for_its_script(user, work):
    args = ["-Sc", Path(PROBE).read_text(), str(user / "secret")]
    async with open_supervisor({"mcpServers": {"a": entry(work, True) | {"args": args}}}) as sup:
        assert await do(sup, read(user / "secret")) == DENIED


async def test_a_link_that_it_leaves_shows_it_nothing_at_its_next_start(user, work):
    (work / "data").symlink_to(user)
    report = await check_server(entry(work, {"write": ".", "read": "data"}))
    assert "could have changed" in report.status.last_failure.cause
    (work / "script.py").symlink_to(user / "secret")
    report = await check_server(entry(work, {"write": "."}) | {"args": ["script.py"]})
    assert "No such file" in str(report.status.last_failure)


def test_with_a_network_it_is_not_served_on_a_port_that_trusts_the_account(bench, work):
    sidecar = bench.listen({"mcpServers": {}}, file="other.json")
    bench.env["MCPSUP_HOME"] += "-second"
    host = bench.serve(config(work, {"network": True}))
    code = (
        f"[s := socket.create_connection(('127.0.0.1', {sidecar.port})),"
        r"s.send(b'GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n'), s.recv(12).decode()][2]"
    )
    assert ask(host, code) == "HTTP/1.1 403"
    ours = {"socket": socket}
    assert eval(code, ours) == "HTTP/1.1 200"
    ours["s"].close()


@pytest.mark.parametrize("kind", ["venv", "copies", "local-bin", "shim"])
async def test_its_own_program_runs_from_the_home_folder(user, work, kind):
    python = os.path.realpath(sys.executable)
    if kind != "shim":
        options = ["--without-pip", *["--copies"] * (kind == "copies")]
        await trio.run_process([python, "-m", "venv", *options, user / "project"])
        (secret := user / "project/.env").write_text("made up")
        program = user / "project/bin/server"
        program.write_text(f"#!{user}/project/bin/python\n{Path(PROBE).read_text()}")
    else:
        for folder in ("shims", "versions"):
            (user / ".pyenv" / folder).mkdir(parents=True)
        (secret := user / ".pyenv/notes").write_text("made up")
        shutil.copy(PROBE, user / ".pyenv/versions/server.py")
        program = user / ".pyenv/shims/server"
        program.write_text(f"#!/bin/sh\nexec /usr/bin/python3 {user}/.pyenv/versions/server.py")
    program.chmod(0o755)
    if kind == "local-bin":
        (user / ".local/bin").mkdir(parents=True)
        (secret := user / ".local/bin/other").write_text("made up")
        (user / ".local/bin/server").symlink_to(program)
        program = user / ".local/bin/server"
    async with open_supervisor(config(work, True, command=str(program))) as sup:
        assert [await do(sup, read(one)) for one in (secret, user / "secret")] == [DENIED] * 2


async def test_a_stop_closes_its_input_and_then_sigterm_reaches_it(work):
    async with open_supervisor(config(work, {"write": "."}, "stubborn", stopTimeout=0.5)) as sup:
        processes = tree(sup.status()["a"].pid)
    assert (work / "events").read_text() == "end of input\nSIGTERM\n"
    await until(lambda: not any(map(alive, processes)))


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("os._exit(3)", "it exited with status 3"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "it was killed by SIGKILL"),
        ("os.close(1) or time.sleep(60)", "it closed its stdout"),
    ],
)
async def test_its_end_is_reported_as_it_was(work, code, cause):
    async with open_supervisor(config(work, True)) as sup:
        with pytest.raises(CallFailed):
            await do(sup, code)
        assert sup.status()["a"].last_failure.cause == cause
        assert await do(sup, "1") == 1


async def test_a_frozen_one_is_replaced_and_the_call_that_it_never_read_runs_once(work):
    health = {"interval": 0.1, "timeout": 0.2}
    async with open_supervisor(config(work, {"write": "."}, health=health, stopTimeout=0.1)) as sup:
        await freeze(tree(sup.status()["a"].pid)[-1])
        await do(sup, "note('ran')")
        assert "hung" in sup.status()["a"].last_failure.cause
    assert (work / "events").read_text() == "ran\n"


async def test_its_memory_counts(work):
    async with open_supervisor(config(work, True, maxMemory="80MB", health={"interval": 0.1})) as s:
        first = s.status()["a"].pid
        await do(s, "globals().update(kept=b'x' * 100_000_000)")
        await until(lambda: s.status()["a"].pid not in (first, None))


def test_nothing_is_left_after_a_sigkill_of_mcpsup_not_even_what_detached(bench, work):
    host = bench.serve(config(work, True, "stubborn", stopTimeout=0.1))
    ask(host, "subprocess.Popen(['sleep', '60'], start_new_session=True).pid")
    ask(host, "signal.signal(signal.SIGTERM, signal.SIG_IGN), globals().update(note=str)")
    processes = tree(host.process.pid)
    send(host.process.pid, signal.SIGKILL)
    wait_for(lambda: not any(map(alive, processes)))


async def test_a_local_http_server_works_with_a_network(work):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    script = json.dumps({"journal": str(work / "journal"), "port": port})
    own = {"args": ["-S", HTTP_SERVER, script], "url": f"http://127.0.0.1:{port}/mcp"}
    servers = {"a": entry(work, {"write": ".", "network": True}) | own}
    async with open_supervisor({"mcpServers": servers}) as sup:
        assert await sup.list_tools()
        processes = tree(sup.status()["a"].pid)
    await until(lambda: not any(map(alive, processes)))


async def test_a_new_sandbox_relaunches_it_and_no_broken_edit_keeps_it_free(bench, user, work):
    free = entry(work, False, restart={"overlap": True, "maxRestarts": 0})
    path = bench.write({"mcpServers": {"a": free}})
    async with open_supervisor(path) as sup:
        for broken in ({"timeout": "soon"}, {"command": "missing"}, {"args": ["-c", "1/0"]}):
            assert await do(sup, read(user / "secret")) == "made up"
            pid = sup.status()["a"].pid
            bench.write({"mcpServers": {"a": free | {"sandbox": True} | broken}})
            await sup.reload()
            await until(lambda pid=pid: not alive(pid))
            bench.write({"mcpServers": {"a": free}})
            await sup.reload()
        bench.write({"mcpServers": {"a": free | {"sandbox": True}}})
        await sup.reload()
        assert await do(sup, read(user / "secret")) == DENIED


async def test_without_bubblewrap_it_does_not_start(work, monkeypatch):
    monkeypatch.setenv("PATH", str(work))
    failure = (await check_server(entry(work, {"write": "."}, "stubborn"))).status.last_failure
    assert "cannot be enforced" in failure.cause and "apt install bubblewrap" in failure.remedy
    assert not list(work.iterdir())


def test_without_user_namespaces_it_does_not_start(bench, work):
    limited = ["bwrap", "--dev-bind", "/", "/", "--unshare-user", "--disable-userns"]
    command = [*limited, sys.executable, "-m", "mcpsup", "check", "-c"]
    done = subprocess.run([*command, bench.write(config(work, True))], capture_output=True)
    assert done.returncode == 1 and b"Allow unprivileged user namespaces" in done.stdout


def test_check_names_a_likely_denial(bench, user, work):
    mock = bench.stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    tries = {
        "reads": f"open({str(user / 'secret')!r})",
        "writes": "open('log', 'w')",
        "connects": f"import socket; {connect(mock.getsockname())}",
    }
    servers = {name: entry(work, True) | {"args": ["-c", code]} for name, code in tries.items()}
    servers["works"] = entry(work, True, str(user / "secret"))
    done = bench.run("check", "--json", "-c", bench.write({"mcpServers": servers}))
    reports = json.loads(done.stdout)["servers"]
    remedies = {name: reports[name]["last_failure"]["remedy"] for name in tries}
    assert f'{user}/secret" exists' in remedies["reads"]
    assert f"{work}/log" in remedies["writes"] and "sandbox.write" in remedies["writes"]
    assert '"network": true' in remedies["connects"]
    assert "is hidden by its sandbox" in reports["works"]["warnings"][0]


async def test_with_a_network_it_still_reaches_no_abstract_socket(work):
    if ctypes.CDLL(None).syscall(444, None, 0, 1) < 6:  # the version of Landlock
        pytest.skip("this kernel cannot prevent that")
    with socket.create_server(name := f"\0{work}"[:100], family=socket.AF_UNIX):
        async with open_supervisor(config(work, {"network": True})) as sup:
            assert await do(sup, connect(name, "AF_UNIX")) == DENIED


def test_wrap_takes_a_sandbox(bench, user, work):
    rules = ["--set", f"sandbox.write={work}", "--set", "sandbox.network=false"]
    host = bench.host("wrap", *rules, "--", sys.executable, "-S", PROBE)
    answers = [host.text("do", code=code) for code in (write(work / "a"), read(user / "secret"))]
    assert list(map(json.loads, answers)) == [1, DENIED]
