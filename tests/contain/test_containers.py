"""Real containers of rootless podman, by its own command line and by Docker's."""

import contextlib
import json
import os
import shlex
import signal
from pathlib import Path

import psutil
import pytest
import trio

from mcpsup.control import client as control_client
from mcpsup.platform.containers import engine
from mcpsup.platform.posix import reaper
from tests.contain.podman import IMAGE, Podman
from tests.support.processes import alive, send, wait_for

QUICK = {"stopTimeout": 0.1}
OFFLINE = "--network=none"  # or docker would ask for a bridge
DOCKER = str(Path(__file__).with_name(".installed") / "usr/bin/docker")


@pytest.fixture(scope="module")
def account():
    with contextlib.ExitStack() as stack:
        yield Podman(stack)


@pytest.fixture
def podman(account, bench):
    bench.env = {name: value for name, value in bench.env.items() if "DOCKER" not in name}
    bench.env["PATH"] += f":{bench.folder}"  # by which its watchers are known
    yield account
    try:
        bench.stack.close()
        wait_for(lambda: not watchers(bench))
    finally:
        for watcher in watchers(bench):
            watcher.kill()
        account.clear()


def config(command, **settings):
    program, *args = map(str, command)
    return {"mcpServers": {"a": {"command": program, "args": args, **settings}}}


def run(podman, *options):
    return [str(podman.program), *podman.options, "run", "-i", *options, IMAGE, "server"]


def docker(podman, *options):
    return [DOCKER, "-H", f"unix://{podman.socket}", "container", "run", "-i", OFFLINE, *options]


def status(bench):
    done = bench.run("status", "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["servers"]["a"]


def daemons():
    return [handle.pid for handle in trio.run(control_client.running)]


def watchers(bench):
    return [
        one
        for one in psutil.process_iter(["cmdline"])
        if (one.info["cmdline"] or [""])[-1] == engine.__file__
        and reaper.environment_of(one).get("PATH") == bench.env["PATH"]
    ]


def client(host):
    children = psutil.Process(host.process.pid).children()
    [found] = [one for one in children if alive(one.pid) and "run" in one.cmdline()]
    return found.pid


def successor(host, old):
    def other():
        result = host.request("tools/call", name="a__who").get("result", {"isError": True})
        return not result.get("isError") and {result["content"][0]["text"]} - {old}

    return wait_for(other).pop()


def stop(host):
    host.process.stdin.close()
    assert host.process.wait(20) == 0


def test_a_stop_ends_a_container_that_ignores_it_and_no_other(bench, podman):
    other = podman.run("run", "-d", "--label", "team=x", IMAGE, "sleep", "300")[:12]
    host = bench.serve(config(run(podman, "--rm", "--label", "team=x")))
    assert {other, host.text("a__who")} == set(podman.containers())
    assert status(bench)["memory"] is None
    [watcher] = watchers(bench)
    stop(host)
    assert {id: state for id, (_, state) in podman.containers().items()} == {other: "running"}
    assert not alive(watcher.pid) and "container" not in bench.log.read_text()


def test_a_container_that_has_our_label_from_a_commit_is_left_alone(bench, podman):
    host = bench.serve(config(run(podman, "--rm"), **QUICK))
    podman.run("commit", "--pause=false", host.text("a__who"), "localhost/copy")
    theirs = podman.run("run", "-d", "localhost/copy", "sleep", "300")[:12]
    assert "mcpsup.launch" in podman.run("inspect", "--format", "{{.Config.Labels}}", theirs)
    stop(host)
    assert {id: state for id, (_, state) in podman.containers().items()} == {theirs: "running"}


@pytest.mark.parametrize("mode", ["group", "tree"])
def test_the_successor_of_a_killed_client_gets_the_name_and_the_cidfile(bench, podman, mode):
    cidfile = podman.home / f"{mode}.id"
    command = run(podman, "--rm", "--name", "mine", "--cidfile", str(cidfile))
    host = bench.serve(config(command, killMode=mode, **QUICK))
    old = host.text("a__who")
    send(client(host), signal.SIGKILL)
    new = successor(host, old)
    assert podman.containers() == {new: ("mine", "running")}
    assert cidfile.read_text().startswith(new) and status(bench)["restarts"] == 1


def test_a_frozen_container_is_replaced(bench, podman):
    health = {"interval": 0.2, "timeout": 0.3}
    host = bench.serve(config(run(podman, "--rm"), health=health, **QUICK))
    old = host.text("a__who")
    send(pid := podman.pid_of(old), signal.SIGSTOP)
    wait_for(lambda: not alive(pid))
    assert {successor(host, old)} == set(podman.containers())


def test_without_rm_a_container_is_kept_and_gives_its_name_to_the_next(bench, podman):
    command = run(podman, "--name=mine", f"--cidfile={podman.home}/kept.id")
    host = bench.serve(config(command, **QUICK))
    old = host.text("a__who")
    stop(host)
    assert podman.containers() == {old: ("mine", "exited")}
    new = bench.serve(config(command, **QUICK)).text("a__who")
    assert podman.containers() == {old: (f"mine-{old}", "exited"), new: ("mine", "running")}


def test_a_start_just_after_a_sigkill_of_mcpsup_waits_for_the_name(bench, podman):
    named = config(run(podman, "--rm", "--name", "mine"), restart="never", **QUICK)
    (first := bench.serve(named)).text("a__who")
    first.process.kill()
    assert {bench.serve(named).text("a__who")} == set(podman.containers())


def test_a_strangers_container_of_the_same_name_is_left_alone(bench, podman):
    theirs = podman.run("run", "-d", "--name", "mine", IMAGE, "sleep", "300")[:12]
    done = bench.run("check", "-c", bench.write(config(run(podman, "--rm", "--name", "mine"))))
    assert done.returncode == 1 and "already in use" in " ".join(done.stdout.split())
    assert podman.containers() == {theirs: ("mine", "running")}


def test_replicas_share_a_name_and_end_one_by_one(bench, podman):
    host = bench.serve(config(run(podman, "--rm", "--name", "mine"), replicas=2, **QUICK))
    wait_for(lambda: [state for _, state in podman.containers().values()] == ["running"] * 2)
    before = set(podman.containers())
    send(status(bench)["replica_pids"][0], signal.SIGKILL)
    wait_for(lambda: set(podman.containers()) - before)
    assert len(before & set(podman.containers())) == 1
    stop(host)
    assert not podman.containers()


def test_a_sigkill_of_mcpsup_ends_containers_behind_any_wrapper(bench, podman):
    plain = run(podman, "--rm", "-e", "TOKEN")
    sudo = ["sudo", "-u", podman.user, "env", "-C", "/", *podman.variables.split(), "podman"]
    script = f"cd {podman.home} && export STORE=$PWD/store; echo >>{bench.folder}/ran\n"
    script += f'exec ./podman run --root "$STORE" {shlex.join(plain[3:5])} -i --rm {IMAGE} server'
    commands = {
        "a": plain,
        "sudo": [*sudo, *plain[1:]],
        "sh": ["sh", "-c", script],
        "docker": [
            "env",
            f"DOCKER_HOST=unix://{podman.socket}",
            DOCKER,
            "run",
            OFFLINE,
            *plain[6:],
        ],
    }
    servers = {
        name: config(command, env={"TOKEN": "hunter2-secret"})["mcpServers"]["a"]
        for name, command in commands.items()
    }
    with podman.service():
        host = bench.serve({"mcpServers": servers})
        assert {host.text(f"{name}__who") for name in servers} == set(podman.containers())
        first = watchers(bench)[0]
        assert "hunter2" not in str([first.cmdline(), first.environ()])
        first.kill()
        wait_for(lambda: len(set(watchers(bench)) - {first}) == len(servers))
        host.process.kill()
        wait_for(lambda: not watchers(bench))
        assert not podman.containers()
    assert (bench.folder / "ran").read_text() == "\n"


def test_a_stuck_engine_is_reported_and_gets_no_second_container(bench, podman):
    with podman.service() as service:
        host = bench.serve(config([*docker(podman, "--rm"), IMAGE, "server"], **QUICK))
        old = host.text("a__who")
        pid = podman.pid_of(old)
        os.killpg(service.pid, signal.SIGSTOP)  # it may hold podman's locks
        send(client(host), signal.SIGKILL)
        wait_for(lambda: "may still be running: the engine did not" in bench.log.read_text())
        assert host.request("ping")["result"] == {} and alive(pid)
        os.killpg(service.pid, signal.SIGCONT)
        new = successor(host, old)
        assert set(podman.containers()) == {new}
        stop(host)
    assert not podman.containers()


def test_a_container_is_ended_once_its_engine_is_back(bench, podman):
    with podman.service():
        host = bench.serve(config([*docker(podman, "--rm"), IMAGE, "server"], restart="never"))
        old = host.text("a__who")
        send(pid := client(host), signal.SIGSTOP)
    send(pid, signal.SIGKILL)
    wait_for(lambda: "may still be running" in bench.log.read_text())
    stop(host)
    assert set(podman.containers()) == {old}
    with podman.service():
        wait_for(lambda: not watchers(bench))
    assert not podman.containers()


def test_a_container_that_is_created_after_its_clients_end_is_removed(bench, podman):
    real = shlex.join([str(podman.program), *podman.options])
    (slow := bench.folder / "docker").write_text(
        f'#!/bin/sh\n[ "$1" = run ] || exec {real} "$@"\nshift\n'
        f"""setsid sh -c 'sleep 1.5; {real} create "$@" >made' sh "$@" >/dev/null 2>&1 &\n"""
        "touch asked; exec sleep 300\n"
    )
    slow.chmod(0o755)
    command = [slow, "run", "-i", IMAGE, "server"]
    sidecar = bench.listen(config(command, **QUICK))
    wait_for((bench.folder / "asked").exists)
    sidecar.terminate()
    wait_for(lambda: (made := bench.folder / "made").exists() and made.read_text())
    wait_for(lambda: not podman.containers())


def test_a_frozen_daemons_container_ends_before_the_next_starts(bench, podman):
    patience = "from mcpsup.daemon import client\nclient._PATIENCE = 2"
    (bench.folder / "sitecustomize.py").write_text(patience)
    path = bench.write(config(run(podman, "--rm"), **QUICK))
    connect = ("connect", "-c", path, "--linger", "0")
    old, [daemon] = bench.host(*connect).text("a__who"), daemons()
    send(daemon, signal.SIGSTOP)
    try:
        bench.env["PYTHONPATH"] = str(bench.folder)
        new = bench.host(*connect).text("a__who")
        assert new != old and set(podman.containers()) == {new}
    finally:
        send(daemon, signal.SIGKILL)
        bench.stack.close()
    wait_for(lambda: not daemons() and not podman.containers())
