"""Rootless podman under an account of its own, and the image of a server that will not leave."""

import contextlib
import json
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psutil

from tests.support.processes import PATIENCE, wait_for

IMAGE = "localhost/stubborn"
# It outlives its input and, as a container's first process, ignores SIGTERM.
SERVER = r"""#!/bin/sh
while read -r line; do
  id=$(echo "$line" | sed -n 's/.*"id": *\([0-9]*\).*/\1/p')
  case $line in
    *'"initialize"'*) answer='"result":{"protocolVersion":"2025-06-18",'
      answer=$answer'"capabilities":{"tools":{}},"serverInfo":{"name":"stubborn","version":"1"}}' ;;
    *tools/list*) answer='"result":{"tools":[{"name":"who","inputSchema":{"type":"object"}}]}' ;;
    *tools/call*) answer='"result":{"content":[{"type":"text","text":"'$(hostname)'"}]}' ;;
    *'"ping"'*) answer='"result":{}' ;;
    *) answer='"error":{"code":-32601,"message":"unknown"}' ;;
  esac
  [ -z "$id" ] || echo '{"jsonrpc":"2.0","id":'$id,"$answer}"
done
exec sleep 300
"""
SETTINGS = """\
[containers]
netns = "none"
default_ulimits = []
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
"""


class Podman:
    """`program` runs podman as that account. Only with `options` does it see the containers."""

    def __init__(self, stack):
        assert os.geteuid() == 0, "these tests need root, to make an account"
        self.home = Path(tempfile.mkdtemp(prefix="mcpsup-podman-"))
        stack.callback(shutil.rmtree, self.home)
        self.user = f"mcpsup-test-{os.getpid()}"
        subprocess.run(["useradd", "-M", "-d", self.home, self.user], check=True)
        stack.callback(subprocess.run, ["userdel", "-f", self.user], check=True)
        self.uid = pwd.getpwnam(self.user).pw_uid
        self.program = self.home / "podman"
        self.options = ["--root", f"{self.home}/store", "--runroot", f"{self.home}/run/store"]
        self.socket = self.home / "api.sock"
        self.variables = f"HOME={self.home} XDG_RUNTIME_DIR={self.home}/run STORAGE_DRIVER=vfs"
        self._write_files()
        stack.callback(self._end_pause_process)
        self.run("import", self.home / "image.tar", IMAGE)
        stack.callback(self.clear)

    def _write_files(self):
        self.program.write_text(
            f"#!/bin/sh\nexec setpriv --reuid {self.user} --regid {self.user} --clear-groups "
            f'env -C / {self.variables} /usr/bin/podman "$@"\n'
        )
        self.program.chmod(0o755)
        (settings := self.home / ".config/containers").mkdir(parents=True)
        (settings / "containers.conf").write_text(SETTINGS)
        (self.home / "run").mkdir(0o700)
        (programs := self.home / "image/bin").mkdir(parents=True)
        shutil.copy(shutil.which("busybox"), programs)
        for name in ("sh", "sed", "sleep", "hostname"):
            (programs / name).symlink_to("busybox")
        (programs / "server").write_text(SERVER)
        (programs / "server").chmod(0o755)
        shutil.make_archive(self.home / "image", "tar", self.home / "image")
        subprocess.run(["chown", "-hR", f"{self.user}:", self.home], check=True)

    def run(self, *arguments):
        command = [self.program, *self.options, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def containers(self):
        """The name and the state of each, by short id, which is also its hostname."""
        listed = json.loads(self.run("ps", "--all", "--format", "json"))
        return {one["Id"][:12]: (one["Names"][0], one["State"]) for one in listed}

    def pid_of(self, container):
        return self.run("inspect", "--format", "{{.State.Pid}}", container)

    def clear(self):
        self.run("rm", "--all", "--force", "--time", "0")

    @contextlib.contextmanager
    def service(self):
        """Docker's API on `socket`."""
        command = [self.program, *self.options, "system", "service", "--time", "0"]
        self.socket.unlink(missing_ok=True)
        with subprocess.Popen([*command, f"unix://{self.socket}"], process_group=0) as service:
            try:
                wait_for(self.socket.exists)
                yield service
            finally:
                os.killpg(service.pid, signal.SIGKILL)

    def _end_pause_process(self):
        for file in self.home.rglob("pause.pid"):
            with contextlib.suppress(psutil.NoSuchProcess):
                if (pause := psutil.Process(int(file.read_text()))).uids().real == self.uid:
                    pause.kill()
