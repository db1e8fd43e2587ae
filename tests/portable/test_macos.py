"""What macOS does otherwise than Linux, in processes that imitate it (site/macos_imitation.py)."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.processes import MCPSUP, PATIENCE, Host, alive, send, wait_for

SITE = str(Path(__file__).with_name("site"))
SUPPORT = Path("Library", "Application Support")


@pytest.fixture
def mac(bench):
    if sys.platform == "linux":
        bench.env["PYTHONPATH"] = SITE
    return bench


@pytest.fixture
def home(mac):
    """A user without MCPSUP_HOME, whose shell has the XDG variables."""
    del mac.env["MCPSUP_HOME"]
    mac.env["HOME"] = str(mac.folder)
    mac.env |= {f"XDG_{one}_HOME": str(mac.folder / "xdg") for one in ("STATE", "CONFIG")}
    return mac.folder


def python(bench, program, *arguments):
    command = [sys.executable, "-c", program, *map(str, arguments)]
    done = subprocess.run(command, env=bench.env, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def test_the_imitation_notes_linuxs_own_calls_though_the_error_is_caught(mac):
    mac.env["LINUX_CALLS"] = str(log := mac.folder / "calls")
    calls = ["os.pidfd_open(1)", "open('/proc/self/stat')", "socket.socket(16, 2)"]
    calls += ["fcntl.fcntl(2, 1032)"]
    program = """
import contextlib, sys, mcpsup
for call in sys.argv[1:]:
    with contextlib.suppress(Exception):
        code = compile(f"import fcntl, os, socket; {call}", mcpsup.__file__, "exec")
        exec(code, {"__file__": mcpsup.__file__})
"""
    python(mac, program, *calls)
    assert len(log.read_text().splitlines()) == len(calls)


def test_import_finds_desktop_apps_whatever_the_shells_variables_say(mac, home):
    claude = {"mcpServers": {"of-claude": {"command": "one"}}}
    put(home / SUPPORT / "Claude/claude_desktop_config.json", json.dumps(claude))
    zed = {"context_servers": {"of-zed": {"command": "two"}}}
    put(home / ".config/zed/settings.json", json.dumps(zed))
    done = mac.run("import", "--yes")
    written = json.loads((home / SUPPORT / "mcpsup/mcp.json").read_text())
    assert set(written["mcpServers"]) == {"of-claude", "of-zed"}, done


@pytest.mark.parametrize("has_folder", [False, True])
def test_status_in_a_shell_finds_what_the_dock_has_started(mac, home, has_folder):
    if has_folder:
        (home / "xdg/mcpsup").mkdir(parents=True)
    shell, mac.env = mac.env, {k: v for k, v in mac.env.items() if not k.startswith("XDG_")}
    pid = mac.serve(mac.config()).text("a__pid")
    mac.env = shell
    wait_for(lambda: pid in mac.run("status", "-c", "mcp.json").stdout)


def test_files_that_were_stored_under_the_variables_are_still_found(mac, home):
    (home / "xdg/mcpsup").mkdir(parents=True)
    program = "from mcpsup.storage import *; print(state_folder(), config_folder())"
    assert python(mac, program).split() == [str(home / "xdg/mcpsup")] * 2


def test_the_systems_proxy_is_used_with_its_exceptions_and_never_for_loopback(mac):
    mac.env["SYSTEM_SETTINGS"] = json.dumps(
        {
            "proxies": {"http": (proxy := "http://proxy.test:8080")},
            "exclude_simple": True,
            "exceptions": ["*.Local", "169.254/16", "10.1", "fd00::/8", "", "1.2.3.4/99"],
        }
    )
    direct = "127.0.0.1 localhost [::1] wiki nas.local 169.254.3.4 10.1.2.3 [fd00::1]".split()
    proxied = "example.test 10.10.2.3 [2001:db8::1] local.test".split()
    program = """
import json, sys
from mcpsup.transports.remote.proxies import proxy_for
print(json.dumps({host: proxy_for(f"http://{host}:81/mcp", "") for host in sys.argv[1:]}))
"""
    found = json.loads(python(mac, program, *direct, *proxied))
    assert found == dict.fromkeys(direct, "") | dict.fromkeys(proxied, proxy)


def test_the_daemon_goes_on_in_a_new_program_and_not_in_a_fork(mac):
    program = """
import os
from mcpsup.platform.own_process import detach
started_as = os.getpid()
detach()
print(started_as == os.getpid(), "MCPSUP_DETACHED" in os.environ)
"""
    assert python(mac, program) == "True False"


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_a_tree_is_ended_though_environments_are_hidden_or_fail(mac, ending):
    mac.spawn(["cat"], stdin=subprocess.PIPE)
    detach = "import os; os.setsid(); os.execvp('tail', ['tail', '-f', os.devnull])"
    script = f'"$1" -c "{detach}" & echo $! > child; "$@"; wait'
    entry = {"command": "sh", "args": ["-c", script, "sh", *mac.command()], "cwd": str(mac.folder)}
    host = mac.serve({"mcpServers": {"a": entry | {"killMode": "tree", "stopTimeout": 0.1}}})
    host.text("a__pid")
    child = psutil.Process(int((mac.folder / "child").read_text()))
    mac.stack.callback(lambda: alive(child.pid) and child.kill())
    wait_for(lambda: child.name() == "tail")
    host.process.kill() if ending == "kill" else host.process.stdin.close()
    wait_for(lambda: not alive(child.pid))


@pytest.mark.parametrize("kind", ["file", "named pipe"])
def test_serve_exits_at_the_end_of_its_input(mac, kind):
    path, ping = mac.folder / "input", b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n'
    path.write_bytes(ping) if kind == "file" else os.mkfifo(path)
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK)) as input:
        if kind != "file":
            path.write_bytes(ping)
        command = [*MCPSUP, "serve", "-c", mac.write(mac.config())]
        process = mac.spawn(command, stdin=input, stdout=subprocess.PIPE)
    assert Host(process, modern=False).next()["id"] == 1
    assert process.wait(PATIENCE) == 0


def test_a_recording_goes_to_stdout_or_to_a_shells_pipe(mac):
    program = """
import os
from pathlib import Path
from mcpsup.observe.trace.recording import RecordingFile
_, pipe = os.pipe()
print(*(RecordingFile(Path(path)).is_stdout for path in ("/dev/stdout", f"/dev/fd/{pipe}")))
"""
    assert python(mac, program) == "True False"


def test_a_config_is_followed_without_events_of_all_below_its_folder(mac):
    program = """
import sys, trio.testing
from pathlib import Path
from mcpsup.config import file_watcher
file_watcher._POLL = 0.01

async def main():
    async def end():
        nursery.cancel_scope.cancel()

    path = Path(sys.argv[1], "new/mcp.json")
    async with trio.open_nursery() as nursery:
        nursery.start_soon(file_watcher.follow, [path], end, 0)
        await trio.testing.wait_all_tasks_blocked()
        path.parent.mkdir()
        path.write_text("{}")

trio.run(main)
print("watchdog" in sys.modules)
"""
    assert python(mac, program, mac.folder) == "False"


@pytest.mark.parametrize(("before", "is_raised"), [(256, True), (1024, False)])
def test_the_library_raises_only_a_low_limit_on_open_files(mac, before, is_raised):
    program = """
import resource, sys, mcpsup.sync
files = resource.RLIMIT_NOFILE
resource.setrlimit(files, (int(sys.argv[1]), resource.getrlimit(files)[1]))
with mcpsup.sync.open_supervisor({"mcpServers": {}}):
    print(resource.getrlimit(files)[0])
"""
    assert (int(python(mac, program, before)) > before) == is_raised


EXITS = """
import errno, os, subprocess, sys, trio
from mcpsup.platform.posix import process
import psutil

class Kqueue:
    def __init__(self):
        if sys.argv[1] == "EMFILE":
            raise OSError(errno.EMFILE, "Too many open files")
    def control(self, *arguments):
        raise ProcessLookupError  # it has begun to exit, which takes a while
    def close(self):
        pass

def status(self, real=psutil.Process.status):
    if (found := real(self)) != psutil.STATUS_ZOMBIE and sys.argv[1] == "ESRCH":
        raise psutil.NoSuchProcess(self.pid)
    return found

async def main():
    command, stdio = ["sh", "-c", "sleep 0.2; exit 7"], (subprocess.DEVNULL,) * 3
    child = await process.Process.spawn(command, cwd="/", env=None, stdio=stdio)
    await child.wait_exit()
    print(child.reap())

vars(process.select)["kqueue"], psutil.Process.status = Kqueue, status
trio.run(main)
"""


@pytest.mark.parametrize("error", ["EMFILE", "ESRCH"])
def test_an_exit_status_is_collected_though_kqueue_fails(mac, error):
    assert python(mac, EXITS, error) == "7"


def test_a_suspended_instance_with_a_full_backlog_keeps_its_socket(mac):
    host = mac.serve(mac.config())
    program = "from mcpsup.control.client import *; print(*socket_paths())"
    path = Path(wait_for(lambda: python(mac, program)))
    send(host.process.pid, signal.SIGSTOP)
    with pytest.raises((BlockingIOError, ConnectionRefusedError)):
        for _ in range(1000):
            with socket.socket(socket.AF_UNIX) as client:
                client.setblocking(False)
                client.connect(str(path))
    assert "may be suspended" in mac.run("status", "-c", "mcp.json").stderr
    assert path.exists()
    host.process.kill()
    host.process.wait()
    mac.run("status", "-c", "mcp.json")
    assert not list(path.parent.iterdir())


def test_a_server_that_privacy_rules_block_is_explained(mac, home):
    def check(folder):
        said = f"Error: EPERM: operation not permitted, scandir '{home / folder}/notes'"
        done = mac.run("check", "-c", mac.write(mac.config({"fail": said})))
        return " ".join((done.stdout + done.stderr).split())

    assert "out of ~/Documents. Allow it under System Settings" in check("Documents")
    assert "System Settings" not in check("Documents-old")


def test_a_config_or_a_program_that_privacy_rules_block_is_explained(mac, home):
    program = """
import errno, sys
from mcpsup.cli.main import main
blocked = sys.argv.pop(1)

def refuse(event, arguments):
    if event in ("open", "subprocess.Popen") and str(arguments[0]) == blocked:
        raise PermissionError(errno.EPERM, "Operation not permitted")

sys.addaudithook(refuse)
sys.stderr = sys.stdout
try:
    main()
except SystemExit:
    pass
"""
    put(server := home / "Desktop/server", "")
    server.chmod(0o755)
    config = mac.write({"mcpServers": {"a": {"command": str(server)}}}, "Desktop/mcp.json")
    for blocked in (config, server):
        said = python(mac, program, blocked, "check", "-c", config)
        assert "out of ~/Desktop" in " ".join(said.split())
