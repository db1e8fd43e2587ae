"""On Windows: finding a server's program, and what it is given."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from mcpsup import CallFailed, open_supervisor
from mcpsup.platform import programs
from tests.support.wrappers import wrapped

AWKWARD = [
    "",
    "a b",
    'a"&echo>ran&"',
    "a&echo>ran",
    "a^b|c",
    "!OS!",
    '{"a": "b\\\\"}',
    "a b\\",
    "ü€",
]
WRITES_ARGUMENTS = "import json, sys; json.dump(sys.argv[1:], open('arguments', 'w'))"


async def failure_of(bench, entry):
    config = {"mcpServers": {"a": entry | {"restart": {"policy": "never"}}}}
    with pytest.raises(CallFailed) as raised:
        async with open_supervisor(config, project_dir=bench.folder, strict=True):
            pass
    return str(raised.value)


def arguments_seen(bench):
    return json.loads((bench.folder / "arguments").read_text())


@pytest.mark.parametrize("is_batch_file", [False, True])
async def test_arguments_arrive_as_text_and_none_is_run(bench, is_batch_file):
    (folder := bench.folder / "Program Files (x86)").mkdir()
    command = [sys.executable, "-S", "-c", WRITES_ARGUMENTS, *AWKWARD]
    plain = {"command": command[0], "args": command[1:]}
    await failure_of(bench, wrapped(folder / "run", command) if is_batch_file else plain)
    assert arguments_seen(bench) == AWKWARD and not (bench.folder / "ran").exists()


async def test_a_percent_sign_for_a_batch_file_is_refused_with_a_remedy(bench):
    entry = wrapped(bench.folder / "run", [sys.executable, "-c", WRITES_ARGUMENTS, "hunter%40"])
    failure = await failure_of(bench, entry)
    assert "argument 3 holds a %" in failure and '"command"' in failure and "hunter" not in failure
    assert not (bench.folder / "arguments").exists()


async def test_npx_is_given_a_percent_sign_without_cmd(bench):
    (scripts := bench.folder / "node_modules/npm/bin").mkdir(parents=True)
    writes = "require('fs').writeFileSync('arguments', JSON.stringify(process.argv.slice(2)))"
    (scripts / "npx-cli.js").write_text(writes)
    (bench.folder / "npx.cmd").write_text("@exit 1\n")
    shutil.copy(shutil.which("node.exe"), bench.folder)
    args = ["-y", "postgres://me:p%40ss@host/%OS%"]
    await failure_of(bench, {"command": r".\npx", "args": args})
    assert arguments_seen(bench) == args


def test_a_bare_name_is_found_by_pathext_and_only_on_path(tmp_path, monkeypatch):
    (nodejs := tmp_path / "Program Files" / "nodejs").mkdir(parents=True)
    for path in (tmp_path / "npx.exe", nodejs / "npx", nodejs / "npx.js", nodejs / "npx.cmd"):
        path.touch()
    monkeypatch.chdir(tmp_path)
    env = {"PATH": f';"{nodejs}";', "PATHEXT": ".JS;.EXE;.CMD"}
    for command in ("npx", "npx.cmd", r"Program Files\nodejs\npx", f'"{nodejs.as_posix()}/npx"'):
        assert programs.find(command, tmp_path, env) == str(nodejs / "npx.cmd")
    assert programs.find("npx", tmp_path, {"PATH": ";"}) is None


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ({"command": "uvx", "env": {"Path": r"C:\nowhere"}}, r"not on PATH (C:\nowhere)"),
        ({"command": "python -c hunter2"}, 'Give only "python" as "command"'),
        ({"command": "pythom"}, 'Did you mean "python"?'),
        ({"command": r".\absent"}, "does not exist"),
        ({"command": r".\server.py"}, "Give its interpreter"),
        ({"command": r".\text.exe"}, "cannot be run"),
        (
            {"command": "python", "args": ["-c", "import os; os._exit(-0x3FFFFECB)"]},
            "DLL is missing",
        ),
    ],
)
async def test_the_cause_and_the_next_step_are_named(bench, entry, said):
    (bench.folder / "server.py").touch()
    (bench.folder / "text.exe").write_text("not a program")
    failure = await failure_of(bench, entry)
    assert said in failure and "hunter2" not in failure and "chmod" not in failure


async def test_the_environment_has_the_systems_variables_and_ignores_case(bench, monkeypatch):
    for name in ("APPDATA", "PROGRAMDATA", "WANTED", "CLOUD_SECRET"):
        monkeypatch.setenv(name, str(bench.folder))
    for name in ("COMSPEC", "PATHEXT"):  # as under a host that filters ours
        monkeypatch.delenv(name)
    path = os.environ["PATH"] + r";C:\own"
    async with open_supervisor(bench.config(env={"Path": path}, inheritEnv=["wanted"])) as sup:
        env = json.loads((await sup.call_tool("a__environment")).text)
    assert {"SYSTEMROOT", "COMSPEC", "APPDATA", "PROGRAMDATA", "PATHEXT", "WANTED"} <= set(env)
    assert env["PATH"] == path and "CLOUD_SECRET" not in env and Path(env["COMSPEC"]).exists()


async def test_a_python_server_reads_its_input_as_utf_8(bench):
    program = "import sys; print(sys.stdin.encoding, 'ü€→', file=sys.stderr)"
    assert "utf-8 ü€→" in await failure_of(bench, {"command": "python", "args": ["-c", program]})


def test_our_own_arguments_are_not_expanded(bench):
    text = "%OS% $OS ${OS}"
    config = bench.write(bench.config())
    done = bench.run("call", "-c", config, "a__echo", json.dumps({"text": text}))
    assert done.stdout == text + "\n"
