"""Secrets in a real gnome-keyring, on a session bus and in a home folder of the test's own."""

import json
import signal
import subprocess
import sys

import psutil
import pytest

from tests.support.processes import alive, send, wait_for
from tests.support.vault import VALUE, on_disk

# It tells the bus's address, and ends the session when its input ends.
SESSION = "import os, sys; print(os.environ['DBUS_SESSION_BUS_ADDRESS'], flush=True); input()"
DEFAULT = "import secretstorage as s; c = s.Collection(s.dbus_init()); "
# Without service files, so that the bus starts no keyring or dialog by itself.
BUS = """<busconfig><type>session</type><listen>unix:path={}/bus</listen><policy context="default">
<allow send_destination="*"/><allow receive_sender="*"/><allow own="*"/></policy></busconfig>"""


@pytest.fixture
def bus(bench):
    (home := bench.folder / "user").mkdir(mode=0o700)
    theirs = ("DBUS_", "XDG_", "GNOME_KEYRING", "DISPLAY", "WAYLAND_", "PYTHON_KEYRING")
    bench.env = {name: one for name, one in bench.env.items() if not name.startswith(theirs)}
    bench.env |= {"HOME": str(home), "XDG_RUNTIME_DIR": str(home)}
    (settings := bench.folder / "bus.conf").write_text(BUS.format(home))
    command = ["dbus-run-session", f"--config-file={settings}", sys.executable, "-c", SESSION]
    session = bench.spawn(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    bench.env["DBUS_SESSION_BUS_ADDRESS"] = address = session.stdout.readline().decode().strip()
    assert address
    yield
    session.communicate(b"\n", timeout=20)


def python(bench, code):
    return subprocess.run([sys.executable, "-c", code], env=bench.env, capture_output=True)


@pytest.fixture
def keyring(bench, bus):
    command = ["gnome-keyring-daemon", "--foreground", "--unlock", "--components=secrets"]
    daemon = bench.spawn(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
    daemon.stdin.write(b"made-up-password")
    daemon.stdin.close()
    wait_for(lambda: python(bench, DEFAULT + "assert not c.is_locked()").returncode == 0)
    stored = bench.run("secret", "set", "key", input=f"{VALUE}\n")
    assert stored.returncode == 0, stored.stderr
    return daemon


def config(bench, **settings):
    both = bench.config(env={"PLAIN": "${secret:key}"}, **settings)
    both["mcpServers"]["b"] = bench.entry("b")
    return both | {"secrets": {"key": {"keyring": "key"}}}


def failure(bench, **settings):
    """Of the server with the secret, beside one that starts."""
    done = bench.run("check", "--json", "-c", bench.write(config(bench, **settings)))
    reports = json.loads(done.stdout)["servers"]
    assert done.returncode == 1 and reports["b"]["ok"] and not bench.events()
    return reports["a"]["last_failure"]


def helpers(bench):
    found = psutil.process_iter(["cmdline", "environ"])
    ours = [one for one in found if (one.info["environ"] or {}).get("HOME") == bench.env["HOME"]]
    return [one.pid for one in ours if "keyring_helper" in str(one.info["cmdline"])]


def test_a_stored_value_reaches_its_server_and_no_file(bench, keyring):
    host = bench.serve(config(bench))
    assert json.loads(host.text("a__environment"))["PLAIN"] == VALUE
    assert not on_disk(bench.folder)


def test_it_is_found_under_a_host_that_drops_the_buss_address(bench, keyring):
    del bench.env["DBUS_SESSION_BUS_ADDRESS"]
    assert json.loads(bench.serve(config(bench)).text("a__environment"))["PLAIN"] == VALUE


def test_a_deleted_entry_says_how_to_store_it(bench, keyring):
    assert "deleted" in bench.run("secret", "delete", "key").stdout
    assert "mcpsup secret set" in failure(bench)["remedy"]


def test_a_locked_keyring_fails_that_server_alone(bench, keyring):
    assert python(bench, DEFAULT + "c.lock()").returncode == 0
    found = failure(bench)
    assert "the keyring is locked" in found["cause"] and "Unlock it" in found["remedy"]


def test_a_missing_keyring_fails_that_server_alone(bench, bus):
    found = failure(bench)
    assert "no system keyring" in found["cause"] and '"command"' in found["remedy"]
    stored = bench.run("secret", "set", "key", input=VALUE)
    assert stored.returncode == 1 and "no system keyring" in stored.stderr


def test_a_stuck_keyring_fails_that_server_alone_and_leaves_no_helper(bench, keyring):
    send(keyring.pid, signal.SIGSTOP)
    found = failure(bench, connectTimeout=2)
    assert "no answer within 2 s" in found["cause"] and "dialog" in found["remedy"]
    assert not helpers(bench)

    host = bench.serve(config(bench) | {"startupWait": 0})
    [helper] = wait_for(lambda: helpers(bench))
    host.process.kill()
    wait_for(lambda: not alive(helper))
