"""The README's examples, with a server of the tests' own in place of a published one."""

import json
import re
import subprocess
import sys
from pathlib import Path

from mcpsup.platform.spelling import installed_script
from tests.support.processes import PATIENCE, Host

README = (Path(__file__).parents[2] / "README.md").read_text()


def example(language):
    return re.search(rf"```{language}\n(.*?)```", README, re.DOTALL)[1]


def test_the_library_example_runs(bench):
    code = re.sub(
        r'"time__get_current_time", {.*?}', '"a__echo", {"text": "noon"}', example("python")
    )
    bench.write(bench.config())
    process = bench.spawn([sys.executable, "-c", code], stdout=subprocess.PIPE)
    assert process.stdout.read().splitlines()[-1] == b"noon" and process.wait(PATIENCE) == 0


def test_the_entry_for_a_host_serves(bench):
    bench.write(bench.config())
    text = example("json").replace(
        "/path/to/.venv/bin", installed_script("mcpsup").parent.as_posix()
    )
    [entry] = json.loads(text.replace("/path/to", bench.folder.as_posix()))["mcpServers"].values()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    host = Host(bench.spawn([entry["command"], *entry["args"]], **pipes), modern=False)
    host.greet()
    assert host.text("a__echo", text="x") == "x"
