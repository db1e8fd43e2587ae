"""Servers that `docker run` or `podman run` starts."""

import shlex

import pytest

from mcpsup import open_supervisor
from mcpsup.config.model import ServerConfig
from mcpsup.supervision.worker_failures import could_not_start
from mcpsup.transports.base import Failure
from mcpsup.transports.local.environment import for_server

OURS = dict.fromkeys(("A", "B", "DOCKER_HOST", "CONTAINER_HOST", "SSH_AUTH_SOCK"), "ours")


def server(line, **settings):
    command, *args = shlex.split(line)
    return ServerConfig(name="a", command=command, args=tuple(args), **settings)


@pytest.mark.parametrize(
    "line",
    [
        "docker run -i --rm -e A image",
        "/usr/bin/podman run --rm --env A --env B=1 image",
        "docker --context far container run --name B --env=A image",
        "docker run -ie A -v B:/b image -e B",
        "docker run -eA image",
        "docker exec -i -e=A box server --env B",
        "docker compose -f x.yaml run --rm -T -e A service",
        "env X=1 docker run -i -e A image",
        "bash -lc 'cd /tmp && exec docker run -i -e A image'",
    ],
)
def test_a_runtime_gets_its_own_variables_and_those_that_it_passes_on(line):
    assert for_server(server(line), OURS).keys() & OURS == set(OURS) - {"B"}


@pytest.mark.parametrize("line", ["node run -e A", "docker mcp gateway run", "sh -c 'docker \"'"])
def test_any_other_command_learns_only_where_the_engine_is(line):
    assert for_server(server(line), OURS).keys() & OURS == {"DOCKER_HOST", "CONTAINER_HOST"}


def test_a_value_in_the_entry_wins():
    assert for_server(server("docker run -e A image", env={"A": "own"}), OURS)["A"] == "own"


@pytest.mark.parametrize(
    ("line", "lacks_input"),
    [
        ("docker run --rm image -i", True),
        ("podman run -t --interactive=false image", True),
        ("docker exec -e", True),
        ("docker run -ti image", False),
        ("docker run --init --interactive image", False),
        ("docker compose run service", False),
    ],
)
def test_a_failed_start_is_blamed_on_the_input_only_without_i(line, lacks_input):
    failure = could_not_start(Failure(cause="it exited", executable="docker"), server(line))
    assert ("no input" in failure.remedy) == lacks_input


async def test_a_container_without_input_says_so(bench, monkeypatch):
    (docker := bench.folder / "docker").write_text('#!/bin/sh\necho "$DOCKER_HOST $MODE" >&2\n')
    docker.chmod(0o755)
    monkeypatch.setenv("DOCKER_HOST", "unix:///far")
    monkeypatch.setenv("MODE", "quick")
    entry = {"command": str(docker), "args": ["run", "-e", "MODE", "image"], "restart": "never"}
    async with open_supervisor({"mcpServers": {"a": entry}}) as sup:
        failure = sup.status()["a"].last_failure
    assert failure.stderr == ("unix:///far quick",)
    assert 'got no input, since "docker run" lacks -i' in failure.remedy
