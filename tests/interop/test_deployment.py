"""configs/deploy, against Kubernetes' schemas, systemd and the real command."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import httpx
import kubernetes_validate
import pytest
import yaml

from mcpsup import load_config
from mcpsup.cli.serve import serve
from mcpsup.config.model import ServerConfig
from tests.support.processes import MCPSUP, PATIENCE, wait_for

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "configs" / "deploy"
DOCKERFILE = (DEPLOY / "Dockerfile").read_text()
UNIT = (DEPLOY / "mcpsup@.service").read_text().replace("\\\n", "")
MANIFESTS = {
    manifest["kind"]: manifest
    for path in sorted(DEPLOY.glob("*.yaml"))
    for manifest in yaml.safe_load_all(path.read_text())
}
REPLICA_POD, AGENT_POD = MANIFESTS["Deployment"]["spec"]["template"], MANIFESTS["Pod"]
[REPLICA], [SIDECAR] = REPLICA_POD["spec"]["containers"], AGENT_POD["spec"]["initContainers"]
CONFIG = "/etc/mcpsup/mcp.json"
OLDEST, NEWEST = "1.29", "1.37"

each_pod = pytest.mark.parametrize(
    ("pod", "container"),
    [(REPLICA_POD["spec"], REPLICA), (AGENT_POD["spec"], SIDECAR)],
    ids=["replica", "sidecar"],
)


def setting(name):
    return re.search(rf"^{name}=(.*)", UNIT, re.MULTILINE)[1]


def instruction(name):
    return re.search(rf"^{name} (.*)", DOCKERFILE, re.MULTILINE)[1]


def options(arguments):
    assert arguments[0] == "serve"
    return serve.make_context("serve", arguments[1:]).params


def longest_stop(arguments):
    """The drain, a `beforeStop` tool, the waits before TERM and KILL, and the last answers."""
    return options(arguments)["drain_timeout"] + 10 + 2 * ServerConfig(name="a").stop_timeout + 1


def start(bench, arguments):
    """Run them with the test's own server, on a free port of loopback. Returns the address."""
    host, port = options(arguments)["listen"]
    ours = {CONFIG: bench.write(bench.config()), f"{host}:{port}": "127.0.0.1:0"}
    process = bench.spawn([*MCPSUP, *(ours.get(word, word) for word in arguments)])
    found = wait_for(lambda: re.search(r"127\.0\.0\.1:\d+", bench.log.read_text()))
    bench.stack.callback(stop, process)
    return found[0]


def stop(process):
    process.terminate()
    assert process.wait(PATIENCE) == 0


def start_container(bench, container):
    bench.env |= {one["name"]: one.get("value", "from-the-secret") for one in container["env"]}
    return start(bench, container["args"])


def succeeds(command):
    return subprocess.run(command, capture_output=True, timeout=PATIENCE).returncode == 0


@pytest.mark.parametrize("version", [OLDEST, NEWEST])
@pytest.mark.parametrize("kind", MANIFESTS)
def test_the_manifests_fit_the_schemas(kind, version):
    assert kubernetes_validate.validate(MANIFESTS[kind], version, strict=True) == version


@pytest.mark.parametrize(
    ("right", "wrong"),
    [("readinessProbe", "readynessProbe"), ('"containerPort": 8080', '"containerPort": "8080"')],
)
def test_a_mistake_deep_in_a_manifest_is_caught(right, wrong):
    broken = json.loads(json.dumps(MANIFESTS["Deployment"]).replace(right, wrong))
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(broken, NEWEST, strict=True)


def test_the_config_in_the_configmap_loads(tmp_path):
    path = tmp_path / "mcp.json"
    path.write_text(MANIFESTS["ConfigMap"]["data"][Path(CONFIG).name])
    config = load_config(path)
    assert [server.problem for server in config.servers.values()] == [None]
    assert not config.warnings
    probe = SIDECAR["startupProbe"]
    assert config.startup_wait < probe["periodSeconds"] * probe["failureThreshold"]


def test_the_service_leads_to_the_port_that_replicas_listen_on():
    service, [port] = MANIFESTS["Service"]["spec"], REPLICA["ports"]
    assert service["selector"] == REPLICA_POD["metadata"]["labels"]
    assert service["ports"][0]["targetPort"] == port["name"]
    assert options(REPLICA["args"])["listen"] == ("0.0.0.0", port["containerPort"])


@each_pod
def test_a_pod_mounts_its_config_and_the_folders_that_the_image_writes_to(pod, container):
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    mounted = {one["mountPath"]: volumes[one["name"]] for one in container["volumeMounts"]}
    image = dict(word.split("=") for word in instruction("ENV").split())
    assert CONFIG in container["args"]
    source = mounted[str(Path(CONFIG).parent)]["configMap"]
    assert source["name"] == MANIFESTS["ConfigMap"]["metadata"]["name"]
    assert "emptyDir" in mounted[image["HOME"]] and "emptyDir" in mounted["/tmp"]
    assert Path(image["MCPSUP_HOME"]).is_relative_to(image["HOME"])


@each_pod
def test_a_pod_is_not_killed_during_its_drain(pod, container):
    pause = container["lifecycle"]["preStop"]["exec"]["command"][1] if container is REPLICA else 0
    assert int(pause) + longest_stop(container["args"]) < pod["terminationGracePeriodSeconds"]


def test_a_replica_answers_probes_without_the_token_and_nothing_else(bench):
    address = start_container(bench, REPLICA)
    # The kubelet calls a pod by its own address.
    with httpx.Client(base_url=f"http://{address}", headers={"host": "192.0.2.1:8080"}) as kubelet:
        wait_for(lambda: kubelet.get(REPLICA["readinessProbe"]["httpGet"]["path"]).is_success)
        for probe in ("startupProbe", "livenessProbe"):
            assert kubelet.get(REPLICA[probe]["httpGet"]["path"]).status_code == 200
    assert httpx.post(f"http://{address}/mcp").status_code == 401


def test_the_sidecar_answers_its_probes(bench):
    shipped = "{}:{}".format(*options(SIDECAR["args"])["listen"])
    address = start_container(bench, SIDECAR)
    for probe in ("startupProbe", "livenessProbe"):
        *curl, url = SIDECAR[probe]["exec"]["command"]
        assert shipped in url
        command = [*curl, url.replace(shipped, address)]
        wait_for(lambda command=command: succeeds(command))


def status_for_another_account(url, *more):
    assert os.geteuid() == 0, "this test needs root, to be another user"
    command = ["curl", "-q", "-s", "--noproxy", "*", "-o", os.devnull, "-w", "%{http_code}", *more]
    done = subprocess.run(
        [*command, url], user=4242, cwd="/", capture_output=True, timeout=PATIENCE
    )
    return int(done.stdout)


def test_the_sidecar_serves_an_agent_that_runs_as_another_user(bench):
    assert status_for_another_account(f"http://{start_container(bench, SIDECAR)}/metrics") == 200


@pytest.mark.parametrize(("token", "status"), [("", 403), ("the-token", 200)])
def test_the_unit_serves_a_proxys_account_only_with_a_token(bench, token, status):
    bench.env["MCPSUP_TOKEN"] = token
    address = start(bench, shlex.split(setting("ExecStart").replace("%i", "8081"))[1:])
    headers = ["-H", "Host: mcp.example.com", "-H", "Authorization: Bearer the-token"]
    assert status_for_another_account(f"http://{address}/metrics", *headers) == status


def test_the_image_copies_files_that_exist_and_runs_a_real_command():
    sources = re.findall(r"^COPY (.*) \S+$", DOCKERFILE, re.MULTILINE)
    assert [name for name in " ".join(sources).split() if not (ROOT / name).exists()] == []
    assert options(json.loads(instruction("CMD")))["listen"][1] == int(instruction("EXPOSE"))


def verify(folder, unit):
    """What systemd has against a unit. It only warns of an unknown key."""
    path = folder / "mcpsup@8081.service"
    path.write_text(unit.replace("/opt/mcpsup/bin", str(Path(sys.executable).parent)))
    done = subprocess.run(
        ["systemd-analyze", "verify", path], capture_output=True, text=True, timeout=PATIENCE
    )
    return done.returncode, [line for line in done.stderr.splitlines() if "mcpsup" in line]


def test_systemd_accepts_the_unit_but_not_a_misspelt_one(tmp_path):
    assert verify(tmp_path, UNIT) == (0, [])
    assert "KilMode" in verify(tmp_path, UNIT.replace("KillMode", "KilMode"))[1][0]


def test_the_unit_starts_and_is_not_killed_during_its_drain(bench):
    arguments = shlex.split(setting("ExecStart").replace("%i", "8081"))[1:]
    assert longest_stop(arguments) < int(setting("TimeoutStopSec"))
    wait = setting("ExecStartPost").replace("127.0.0.1:%i", start(bench, arguments))
    assert succeeds(shlex.split(wait.removeprefix("-")))
