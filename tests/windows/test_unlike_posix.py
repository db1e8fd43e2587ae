"""On Windows: where the system, the C runtime or Python behaves otherwise than on POSIX."""

import contextlib
import os
import subprocess
import sys
import time
import tracemalloc
from pathlib import Path

import psutil
import pytest
import trio
from click.testing import CliRunner

from mcpsup import load_config, open_supervisor
from mcpsup.appender import Appender
from mcpsup.cli.main import mcpsup
from mcpsup.config import file_watcher
from mcpsup.config.globs import Globs
from mcpsup.control import client, sockets
from mcpsup.daemon.sharing import Dependencies, Origin
from mcpsup.platform import folders, pipes, private_files, private_output, spelling
from mcpsup.platform.windows import api, drives, job
from mcpsup.transports.local import environment, npm_caches, own_node
from mcpsup.transports.redaction import Redactor
from tests.support.processes import MCPSUP, PATIENCE, until
from tests.windows.test_commands import failure_of


def config_of(**entry):
    return load_config({"mcpServers": {"a": {"command": "server", **entry}}})


async def test_servers_that_windows_puts_into_one_packages_job_start_and_stop_apart(
    bench, monkeypatch
):
    def create_in_package(*arguments):
        create(*arguments)
        api.AssignProcessToJobObject(package.handles[0], arguments[-1]._obj.process)

    create = api.CreateProcess
    monkeypatch.setattr(api, "CreateProcess", create_in_package)
    entry = bench.config()["mcpServers"]["a"]
    with contextlib.closing(job.Job()) as package:
        async with open_supervisor({"mcpServers": {"a": entry, "b": entry}}, strict=True) as sup:
            pid = (await sup.call_tool("b__pid")).text
            await sup.stop("a")
            assert (await sup.call_tool("b__pid")).text == pid


async def test_a_process_that_cannot_join_its_job_never_runs(bench, monkeypatch):
    def refuse(*_):
        raise PermissionError(0, "Access is denied", None, 5)

    monkeypatch.setattr(api, "AssignProcessToJobObject", refuse)
    before = psutil.Process().children()
    entry = {"command": sys.executable, "args": ["-c", "open('ran', 'w')"]}
    assert "Access is denied" in await failure_of(bench, entry)
    await until(lambda: psutil.Process().children() == before)
    assert not (bench.folder / "ran").exists()


@pytest.mark.parametrize(
    ("name", "runs"),
    [("a&mkdir ran&!OS!/run.cmd", True), ("%OS%/run.cmd", False), ("a/run.cmd. ", False)],
)
async def test_a_batch_files_own_path_stays_text_or_is_refused(bench, name, runs):
    (script := bench.folder / name.rstrip(". ")).parent.mkdir()
    script.write_text("@mkdir started\n")
    await failure_of(bench, {"command": f"./{name}", "args": ["a&mkdir", "ran"]})
    assert (bench.folder / "started").exists() == runs and not (bench.folder / "ran").exists()


async def test_what_a_server_has_read_is_freed():
    with contextlib.closing(pipes.Pipe(outgoing=True)) as pipe:
        writer = pipes.PipeWriter(pipe.writing)
        tracemalloc.start()
        for _ in range(100):
            writer.write(bytes(50_000))
            assert len(os.read(pipe.reading, 50_000)) == 50_000
        kept, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert kept < 500_000


async def test_writing_to_a_console_leaks_no_descriptor():
    program = """
import os, sys, trio
from mcpsup.platform import own_process
from mcpsup.platform.windows import pipe_ends
async def main():
    console, before = os.open("CONOUT$", os.O_RDWR), own_process.open_descriptors()
    await (write := pipe_ends.write_in_thread(console, memoryview(b"a"))).done.wait()
    print(write.result, own_process.open_descriptors() - before)
trio.run(main)
"""
    options = {"capture_stdout": True, "creationflags": subprocess.CREATE_NO_WINDOW}
    done = await trio.run_process([sys.executable, "-c", program], **options)
    assert done.stdout.split() == [b"1", b"0"]


def test_a_console_gets_colours_and_a_log_without_colorama():
    program = """
import ctypes, msvcrt, os, sys, trio
sys.modules["colorama"] = None
from mcpsup.cli import log
from mcpsup.observe.events import Warned
from mcpsup.platform import own_process
from mcpsup.platform.windows import api
os.dup2(os.open("CONOUT$", os.O_RDWR), 2)
sys.stderr = open(2, "w", closefd=False)
own_process.prepare()
api.GetConsoleMode(msvcrt.get_osfhandle(2), ctypes.byref(mode := ctypes.c_ulong()))
print(mode.value & 4)
own_process.write_stderr = lambda data: print(data)
async def main():
    async with log.logged("info", "text") as broadcast:
        broadcast.publish(Warned(server=None, message="take care"))
trio.run(main)
"""
    flags = subprocess.CREATE_NO_WINDOW
    said = subprocess.check_output([sys.executable, "-c", program], creationflags=flags, timeout=60)
    assert said.startswith(b"4") and b"take care" in said


def test_output_to_a_pipe_without_a_reader_ends_quietly(bench):
    reading, writing = os.pipe()
    os.close(reading)
    with pytest.raises(BrokenPipeError):
        private_output.write_all(writing, b"line\n")
    command = [*MCPSUP, "tools", "-c", bench.write(bench.config())]
    process = bench.spawn(command, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert process.communicate(timeout=PATIENCE)[1] == b""


def test_a_completion_script_has_plain_line_breaks():
    script = CliRunner().invoke(mcpsup, ["completion", "zsh"]).stdout_bytes
    assert b"\n" in script and b"\r" not in script


@pytest.mark.parametrize("words", [["call"], ["chaos", "--call"]])
def test_json_that_the_shell_has_stripped_of_its_quotes_is_explained(bench, words):
    config = str(bench.write(bench.config()))
    done = CliRunner().invoke(mcpsup, [*words, "a__echo", "{text: a}", "-c", config])
    assert done.exit_code == 2 and "PowerShell remove its quotes" in done.output


@pytest.mark.parametrize(
    ("folder", "spelled"),
    [
        (r"\\NAS\home\me\project", r"Y:\project"),
        (r"\\nas\all", "Z:\\"),
        (r"\\nas\all\a", r"Z:\a"),
        (r"\\nas\home\meg", r"\\nas\home\meg"),
    ],
)
def test_a_network_folder_is_entered_by_its_drive_letter(monkeypatch, folder, spelled):
    assert drives.by_letter(r"\\nowhere\share") == r"\\nowhere\share"
    monkeypatch.setattr(drives, "_mapped", lambda: [("Y:", r"\\nas\home\me"), ("Z:", r"\\nas\all")])
    assert drives.by_letter(folder) == spelled


async def test_a_log_that_is_being_read_loses_nothing_and_is_rotated_later(tmp_path):
    (path := tmp_path / "log").touch()
    log = Appender(path, pytest.fail, lambda lost: b"gap", rotate_at=3)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(log.run)
        with path.open("rb"):
            for line in (b"first", b"second"):
                log.append(line)
                await until(lambda line=line: line in path.read_bytes())
        log.append(b"third")
        log.close()
    assert b"".join(one.read_bytes() for one in sorted(tmp_path.glob("log*"))[::-1]) == (
        b"first\nsecond\nthird\n"
    )
    assert (tmp_path / "log.1").exists()


async def test_an_edit_in_place_just_before_the_watch_is_noticed(tmp_path):
    (path := tmp_path / "mcp.json").write_text("{}")
    since = time.time() + 5
    os.utime(path, (since + 1, since + 1))
    assert Globs(["*.json"], str(tmp_path)).scan().files[str(path)].changed > since
    with trio.fail_after(PATIENCE), trio.CancelScope() as watching:

        async def on_change():
            watching.cancel()

        await file_watcher.follow([path], on_change, since)


@pytest.mark.parametrize("entry", [{"args": ["${Api_Key}"]}, {"inheritEnv": ["api_key"]}])
def test_hosts_share_no_daemon_if_a_variable_in_another_case_differs(tmp_path, monkeypatch, entry):
    monkeypatch.setenv("API_KEY", "1")
    needs = Dependencies().updated(config_of(**entry))
    mine, theirs = (Origin({"API_KEY": value}, str(tmp_path)) for value in "12")
    assert needs.agree(mine, mine) and not needs.agree(mine, theirs)


def test_a_program_in_the_current_folder_hides_no_difference_in_path(tmp_path, monkeypatch):
    for folder in (tmp_path, tmp_path / "old", tmp_path / "new"):
        folder.mkdir(exist_ok=True)
        (folder / "server.exe").touch()
    monkeypatch.chdir(tmp_path)
    old, new = (Origin({"PATH": str(tmp_path / one)}, str(tmp_path)) for one in ("old", "new"))
    assert not Dependencies().updated(config_of()).agree(old, new)


def test_a_server_gets_the_folders_that_our_host_has_kept_from_us():
    ours = {"SYSTEMROOT": r"D:\Windows", "USERPROFILE": r"D:\Users\me", "APPDATA": r"H:\Roaming"}
    env = environment.for_server(config_of().servers["a"], ours)
    assert (env["PROGRAMDATA"], env["APPDATA"]) == (r"D:\ProgramData", r"H:\Roaming")
    assert env["LOCALAPPDATA"] == r"D:\Users\me\AppData\Local"


def test_a_package_runs_on_the_node_beside_an_npx_that_is_not_on_path(tmp_path):
    for name in ("npx.cmd", "node.exe"):
        (tmp_path / name).touch()
    config = config_of(command=(npx := str(tmp_path / "npx.cmd"))).servers["a"]
    assert own_node.environment(config, npx, {"PATH": r"C:\bin"})["PATH"] == rf"{tmp_path};C:\bin"


def test_a_path_with_a_drive_is_not_masked_but_a_key_that_looks_like_one_is():
    env = {"DATA_FILE": r"C:\Users\me\Documents\memory.json", "API_KEY": r"C:\x9Qz7Lk2Mw4Rt"}
    redact = Redactor(config_of(env=env).servers["a"], env)
    assert env["DATA_FILE"] in redact(f"cannot open {env['DATA_FILE']}")
    assert "x9Qz" not in redact(f"refused {env['API_KEY']}")


def test_a_config_is_the_same_in_any_case(tmp_path):
    assert sockets.key_of(tmp_path / "MCP.json") == sockets.key_of(tmp_path / "mcp.json")


def test_an_instance_that_a_packaged_host_has_started_is_found(tmp_path, monkeypatch):
    monkeypatch.delenv("MCPSUP_HOME")
    monkeypatch.setattr(folders, "own_state", lambda: tmp_path / "mcpsup")
    marker = tmp_path / "Packages/Claude_x/LocalCache/Local/mcpsup/run/abc-12-ef.sock"
    private_files.replace(marker, b"")
    assert client.socket_paths() == [marker]


def test_a_cache_with_long_paths_is_deleted(tmp_path):
    config = config_of(command="npx", env={"npm_config_cache": str(tmp_path)}).servers["a"]
    cache = spelling.without_length_limit(tmp_path / "_mcpsup" / "old")
    cache.joinpath(*["node_modules"] * 25).mkdir(parents=True)
    npm_caches.prune(config, "old", keep=())
    assert not any((tmp_path / "_mcpsup").iterdir())
    assert spelling.without_length_limit(Path(r"\\nas\a\b")) == Path(r"\\?\UNC\nas\a\b")
