"""A host's forked child, which never execs, holds nothing of ours."""

import subprocess
import sys

import pytest

from tests.support.processes import PATIENCE

PRELUDE = """
import os, socket, stat, sys, threading, time, trio, mcpsup.sync
from pathlib import Path
os.environ["MCPSUP_HOME"] = "home"

def fork():
    "A child that stays until the test closes our stdin."
    started, starting = os.pipe()
    if not os.fork():
        os.write(starting, b"x")
        os.read(0, 1)
        os._exit(0)
    os.read(started, 1)
"""


def host(bench, program, *arguments):
    command = [sys.executable, "-c", PRELUDE + program, *arguments]
    return bench.spawn(command, stdin=subprocess.PIPE)


def run(bench, program, *arguments):
    assert host(bench, program, *arguments).wait(PATIENCE) == 0, bench.log.read_text()


def test_a_server_sees_the_end_of_its_input(bench):
    program = "with mcpsup.sync.open_supervisor(sys.argv[1]): fork()"
    run(bench, program, bench.write(bench.config()))
    assert bench.events() == ["start", "end of input"]


def test_a_fork_in_the_middle_of_a_spawn_does_not_hold_it_up(bench):
    program = """
import subprocess
fork_exec = subprocess._fork_exec

def raced(*arguments):
    (thread := threading.Thread(target=fork)).start()
    thread.join(0.1)
    return fork_exec(*arguments)

subprocess._fork_exec = raced
with mcpsup.sync.open_supervisor(sys.argv[1]) as sup:
    sup.call_tool("a__pid")
"""
    run(bench, program, bench.write(bench.config()))
    assert bench.events() == ["start", "end of input"]


def test_locks_and_sockets_end_with_their_owner(bench):
    program = """
from mcpsup.platform import folder_locks, local_sockets, locks

async def main():
    async with locks.locked(Path("file")), trio.open_nursery() as nursery:
        await nursery.start(local_sockets.serve, Path("name.sock"), print)
        os.link("name.sock", "kept.sock")
        with folder_locks.use(Path("folder")):
            fork()
        nursery.cancel_scope.cancel()
    async with locks.locked(Path("file")):
        with folder_locks.alone(Path("folder")):
            assert await local_sockets.sweep([Path("kept.sock")]) == []

trio.run(main)
"""
    run(bench, program)


@pytest.mark.parametrize("when", ["while it connects", "later"])
@pytest.mark.parametrize("scheme", ["http", "ws"])
def test_a_remote_server_sees_its_connection_end(bench, scheme, when):
    program = """
if sys.argv[2] != "later":
    sys.addaudithook(lambda event, _: event == "socket.connect" and fork())
listener = socket.create_server(("127.0.0.1", 0))
url = f"{sys.argv[1]}://127.0.0.1:{listener.getsockname()[1]}/mcp"
with mcpsup.sync.open_supervisor({"mcpServers": {"a": {"url": url}}}, wait=False):
    connection, _ = listener.accept()
    connection.recv(1)
    fork()
while connection.recv(4096):
    pass
"""
    run(bench, program, scheme, when)


def test_a_trio_host_keeps_its_socket_factory_and_its_children_its_sockets(bench):
    program = """
from mcpsup.platform.outgoing_sockets import withheld_from_forks
made = []

class Factory(trio.abc.SocketFactory):
    def socket(self, *arguments):
        made.append(trio.socket.from_stdlib_socket(socket.socket(*arguments)))
        return made[-1]

async def main():
    trio.socket.set_custom_socket_factory(Factory())
    with withheld_from_forks():
        ours = trio.socket.socket()
    hosts = trio.socket.socket()
    assert made == [ours, hosts]
    if not (child := os.fork()):
        kinds = [stat.S_ISSOCK(os.fstat(one.fileno()).st_mode) for one in made]
        os._exit(kinds != [False, True])
    assert os.waitpid(child, 0)[1] == 0

trio.run(main)
"""
    run(bench, program)


def test_a_child_can_have_a_supervisor_of_its_own(bench):
    program = """
import multiprocessing

def work():
    with mcpsup.sync.open_supervisor(sys.argv[1]) as own:
        own.call_tool("a__pid")

with mcpsup.sync.open_supervisor(sys.argv[1]) as sup:
    pid = sup.call_tool("a__pid").text
    (child := multiprocessing.get_context("fork").Process(target=work)).start()
    child.join()
    assert child.exitcode == 0 and sup.call_tool("a__pid").text == pid
"""
    run(bench, program, bench.write(bench.config()))
    assert bench.events().count("end of input") == 2
