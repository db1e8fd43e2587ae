"""How a container is labelled and its engine is reached. tests/contain has real containers."""

import json
import shlex
import subprocess
import sys
import time

import psutil
import pytest

from mcpsup import Warned, open_supervisor
from mcpsup.config.model import ServerConfig
from mcpsup.platform.containers.engine import Cleanup, Engine, EngineError, EngineTimeout
from mcpsup.transports.containers import launches
from mcpsup.transports.containers.command_line import label
from mcpsup.transports.local.containers import may_run_container
from tests.support.processes import PATIENCE, alive, until, wait_for

ID = "c" * 64


def labelled(line, suffix=""):
    command, *args = words = shlex.split(line) if isinstance(line, str) else line
    result = label(words, "L", suffix)
    assert not result or may_run_container(ServerConfig(name="a", command=command, args=args))
    return result


@pytest.mark.parametrize(
    ("line", "engine"),
    [
        ("docker run -i --rm -e A=secret image run", "docker"),
        ("docker --context run -D container run --runtime x -c 2 i", "docker --context run -D"),
        ("docker -H tcp://far --tlsverify run i", "docker -H tcp://far --tlsverify"),
        ("podman --root /r run -i --runtime=x --remote i", "podman --root /r --runtime=x --remote"),
        ("nerdctl -n k8s run --address /a i", "nerdctl -n k8s --address /a"),
        ("docker --context c compose -f x.yaml run --rm s", "docker --context c"),
        ("/bin/docker-compose -H h -f x.yaml run s", "/bin/docker -H h"),
        ("env -u A DOCKER_HOST=h docker run i", "env -u A DOCKER_HOST=h docker"),
        ("sudo -n -u docker -- podman run i", "sudo -n -u docker -- podman"),
        ("runuser -u me -- podman run i", "runuser -u me -- podman"),
        ("setpriv --reuid 9 --init-groups podman run i", "setpriv --reuid 9 --init-groups podman"),
        ("ssh -p 22 docker docker run i", "ssh -p 22 docker docker"),
        ("wsl.exe -d Debian docker run i", "wsl.exe -d Debian docker"),
        ("cmd /c docker run i", "cmd /c docker"),
        (r"'C:\Program Files\Docker.EXE' run i", r"'C:\Program Files\Docker.EXE'"),
        ("env A=1 op signin --raw -- docker run i", "env A=1 docker"),
    ],
)
def test_the_cleanup_reaches_the_engine_as_the_command_does(line, engine):
    result = labelled(line)
    assert result.engine == shlex.split(engine)
    place = result.command.index("--label")
    assert result.command[place - 1 : place + 2] == ["run", "--label", "L"]
    assert result.command[:place] + result.command[place + 2 :] == shlex.split(line)


@pytest.mark.parametrize(
    "line",
    [
        "docker exec -i box run",
        "docker start -ai run",
        "docker mcp gateway run",
        "docker compose exec service run",
        "server --allow docker run",
        "env A=1 server docker run",
        "sh script.sh -c 'docker run i'",
        "sh -c 'echo docker run i # ; docker run i'",
        "sh -c 'cat <<E\ndocker run i\nE'",
        "sh -c 'docker run -d database && server'",
        "sh -c 'docker run \"i'",
        "sudo",
    ],
)
def test_any_other_command_is_left_as_it_is(line):
    assert labelled(line) is None


def test_of_a_script_only_what_sets_variables_and_the_folder_runs_again():
    script = """cd "$1" && . ./env; docker rm -f old 2>&1; export KEY=$(op read 'a;b') A=1
    DOCKER_HOST=$(cat host) B=`ask` exec_it=1 docker -H "$H" run \\
      -v "$(pwd)":/w --rm image | tee log"""
    result = labelled(["bash", "-l", "-o", "pipefail", "-c", script, "bash", "/folder"])
    assert result.command[5] == script.replace(" run ", " run --label L ")
    assert result.engine[result.script].splitlines() == [
        'cd "$1" || :',
        "[ -e ./env ] && . ./env || :",
        "export A=1 || :",
        'DOCKER_HOST=$(cat host) exec_it=1 docker -H "$H"',
    ]
    assert result.engine[-2:] == ["bash", "/folder"] and result.removes


def test_a_setup_line_that_the_script_skips_does_not_end_the_cleanup(bench):
    (bench.folder / "env").write_text('docker() { echo "$DOCKER_HOST $*"; }; DOCKER_HOST=far')
    script = "set -ea; [ -f no ] && . ./no; cd no || cd .; . ./env; docker run image"
    result = labelled(["/bin/sh", "-c", script])
    engine = Engine(result.engine, result.script, str(bench.folder), {})
    assert engine.run(time.monotonic() + PATIENCE, "ps", "a b") == "far ps a b\n"


def test_a_script_for_ssh_is_labelled():
    result = labelled(["ssh", "far", "docker run -i image"])
    assert result.command[-1] == "docker run --label L -i image"
    assert (result.engine, result.script) == (["ssh", "far", "docker"], 2)


@pytest.mark.parametrize("form", ["{}", "sh -c '{}'"])
def test_a_second_copy_gets_its_own_name_and_cidfile(form):
    result = labelled(form.format('docker run --name "n" --cidfile=f image --name x'), "-2")
    assert (result.name, result.cidfile) == ("n-2", "f-2")
    assert " ".join(result.command).replace('"', "").endswith("n-2 --cidfile=f-2 image --name x")


class OneContainer(Engine):
    """An engine whose container is paused, and dies only once it is both killed and unpaused."""

    def run(self, deadline, verb, *arguments):
        done = self.command
        if verb == "ps":
            return "" if "rm" in done else f"a login banner\r\n{ID}\r\n"
        if verb == "container":
            status = "exited" if {"kill", "unpause"} <= set(done) and not self.env else "paused"
            return "[banner]\n" + json.dumps(
                [{"Id": ID, "Name": "/n", "State": {"Status": status}}]
            )
        assert arguments[-1] == ID
        done.append(verb)
        return ""


@pytest.mark.parametrize("removes", [False, True])
def test_a_paused_container_is_ended_and_is_removed_only_with_rm(removes):
    assert Cleanup(OneContainer(done := [], None, "", {}), "L", removes, None, 0).run(5)
    assert done == ["kill", "unpause", *["rm"] * removes]


class WithoutInspect(Engine):
    """An engine that refuses `inspect`, and gives short ids."""

    def run(self, deadline, verb, *arguments):
        done = self.command
        if verb == "container":
            raise EngineError("forbidden")
        if verb == "ps":
            return "" if ("rm" if "--all" in arguments else "kill") in done else f"{ID[:12]}\n"
        assert arguments[-1] == ID[:12]
        done.append(verb)
        return ""


@pytest.mark.parametrize("removes", [False, True])
def test_a_container_that_cannot_be_inspected_is_ended(removes):
    assert Cleanup(WithoutInspect(done := [], None, "", {}), "L", removes, None, 0).run(5)
    assert done == ["kill", *["rm"] * removes]


@pytest.mark.parametrize("is_killed", [False, True], ids=["terminated", "killed"])
def test_nothing_waits_for_a_late_container_once_its_server_has_spoken(bench, is_killed):
    (docker := bench.folder / "docker").write_text(
        f'#!/bin/sh\n[ "$1" = run ] || {{ echo "$1" >>asked; exit; }}\n'
        f"{shlex.join(bench.command())}; exit 143\n"
    )
    docker.chmod(0o755)
    entry = {"command": str(docker), "args": ["run", "-i", "--rm", "i"], "cwd": str(bench.folder)}
    host = bench.serve({"mcpServers": {"a": entry}})
    assert host.text("a__pid")
    children = psutil.Process(host.process.pid).children()
    host.process.kill() if is_killed else host.process.terminate()
    wait_for(lambda: not any(alive(one.pid) for one in children))
    assert (bench.folder / "asked").read_text() == "ps\n"


async def test_an_engine_that_stays_out_of_reach_gets_one_watcher(bench, monkeypatch):
    monkeypatch.setattr(launches, "_AT_ONCE", 0)  # as for a client that waits for a remote engine
    (docker := bench.folder / "docker").write_text("#!/bin/sh\nexit 125\n")
    docker.chmod(0o755)
    entry = {"command": str(docker), "args": ["run", "-i", "image"], "cwd": str(bench.folder)}
    config, events = {"mcpServers": {"a": entry | {"restart": {"backoff": 0}}}}, []
    before = set(psutil.Process().children())
    async with open_supervisor(config, on_event=events.append) as sup:
        await until(lambda: sup.status()["a"].state == "failed")
        assert sup.status()["a"].restarts > 1
    watchers = set(psutil.Process().children()) - before
    for watcher in watchers:
        watcher.kill()
    await until(lambda: not any(one.is_running() for one in watchers))
    assert len(watchers) == 1
    assert sum("may still be running" in str(one) for one in events if isinstance(one, Warned)) == 1


def test_a_container_that_will_not_die_is_named():
    with pytest.raises(EngineTimeout, match=f"{ID[:12]} was still paused"):
        Cleanup(OneContainer([], None, "", {"stays": "1"}), "L", False, None, 0).run(0)


def test_other_servers_import_none_of_this():
    code = "import sys, mcpsup.transports.launcher; print(*sys.modules)"
    assert ".containers." not in subprocess.check_output([sys.executable, "-c", code], text=True)


def test_an_engine_that_allows_only_run_is_reported_and_holds_up_no_restart(bench):
    (docker := bench.folder / "docker").write_text(
        f'#!/bin/sh\n[ "$1" = run ] && exec {shlex.join(bench.command())}\n'
        '[ -e allowed ] && exit\necho "not allowed with $KEY${TOKEN:+ and the token}" >&2; exit 1\n'
    )
    docker.chmod(0o755)
    entry = {"command": str(docker), "args": ["run", "-i", "-e", "TOKEN", "image"]}
    entry |= {"env": {"KEY": "a-long-secret", "TOKEN": "another-secret"}, "maxMemory": "1MB"}
    config = {"mcpServers": {"a": entry | {"cwd": str(bench.folder)}}}
    host = bench.serve(config)
    try:
        old = host.text("a__pid")
        assert bench.run("restart", "a").returncode == 0
        new = host.text("a__pid")
        assert new != old
        assert "may still be running" not in bench.log.read_text()  # it has exited with 0
        psutil.Process(int(new)).kill()
        wait_for(lambda: "may still be running" in bench.log.read_text())
        assert host.text("a__pid") != new
    finally:
        (bench.folder / "allowed").touch()
        children = psutil.Process(host.process.pid).children()
        host.process.terminate()
        wait_for(lambda: not any(alive(one.pid) for one in children))
    log = bench.log.read_text()
    assert "may still be running: not allowed with" in log and "cannot see into a container" in log
    assert "a-long-secret" not in log and "the token" not in log
