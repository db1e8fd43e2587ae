"""A server with a `command` and a `url`."""

import contextlib
import json
import os
import socket
import sys
from pathlib import Path

import pytest
import trio

from mcpsup import CallFailed, LoginFailed, ServerOutput, open_supervisor
from mcpsup.platform import ports
from mcpsup.transports.local_http import server as local_server
from tests.support.processes import (
    IS_WINDOWS,
    MCPSUP,
    PATIENCE,
    SIGKILL,
    SIGSTOP,
    alive,
    send,
    until,
    wait_for,
)
from tests.support.wrappers import wrapped

SERVER = str(Path(__file__).parents[1] / "support/http_server.py")
ONCE = {"policy": "never"}
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="only Linux can tell")


@pytest.fixture
def port():
    """On Linux it stays bound, so that no other test is given it. That lets a server listen."""
    with socket.socket() as reserved:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        number = reserved.getsockname()[1]
        if sys.platform != "linux":
            reserved.close()
        yield number


@pytest.fixture(params=["sock_diag", "scan"])
def any_system(request, monkeypatch):
    if request.param == "scan":
        monkeypatch.setattr(ports, "all_listeners", lambda port: None)


def words(bench, port, /, **script):
    script = {"journal": str(bench.folder / "a.journal"), "port": port, **script}
    quick = [] if IS_WINDOWS else ["-S"]  # Wine needs its workarounds, which `site` loads
    return [sys.executable, *quick, SERVER, json.dumps(script)]


def config(bench, port, script=None, **settings):
    program, *args = words(bench, port, **script or {})
    entry = {"command": program, "args": args, "url": f"http://127.0.0.1:{port}/mcp"}
    entry |= {"headers": {"x-key": "hunter2"}, "restart": {"backoff": 0}}
    return {"mcpServers": {"a": entry | settings}}


async def text(sup, tool):
    return (await sup.call_tool(f"a__{tool}")).text


async def failure_of(sup):
    await until(lambda: sup.status()["a"].state == "failed")
    return sup.status()["a"].last_failure


@contextlib.contextmanager
def stranger(port):
    """A listener that must have been sent nothing by the end."""
    with socket.create_server(("127.0.0.1", port)) as listener:
        yield
        listener.setblocking(False)
        with contextlib.suppress(BlockingIOError):
            while True:
                with listener.accept()[0] as connection:
                    assert connection.recv(100) == b""


async def test_it_has_what_a_process_and_a_remote_server_have(bench, port, monkeypatch, any_system):
    monkeypatch.setenv("HTTP_PROXY", "unusable://")
    events = []
    entry = config(bench, port, env={"GREETING": "hi"}, stopTimeout=PATIENCE)
    async with open_supervisor(entry, on_event=events.append) as sup:
        assert await text(sup, "greet") == "hi"
        pid = sup.status()["a"].pid
        assert await text(sup, "write") == str(pid)
        await sup.stop("a")
        assert not alive(pid)
    assert bench.events() == ["start", "listening", "term"]
    assert {one["key"] for one in bench.journal() if "method" in one} == {"hunter2"}
    printed = [(one.stream, one.line) for one in events if isinstance(one, ServerOutput)]
    assert printed == [("stdout", "a banner")]


@linux_only
@pytest.mark.parametrize("script", [{}, {"sse": True}], ids=["http", "sse"])
async def test_a_write_just_after_a_kill_goes_to_the_successor(bench, port, script, monkeypatch):
    monkeypatch.setattr(local_server, "KEEP_TIME", 60)
    async with open_supervisor(config(bench, port, script)) as sup:
        old = await text(sup, "grow")  # so that it takes a while to die
        send(old, SIGKILL)
        assert await text(sup, "write") != old
    assert len(bench.calls("write")) == 1
    assert bench.events().count("start") == 2, "finding its transport takes no new process"


async def test_a_write_that_it_died_of_is_not_sent_again(bench, port):
    async with open_supervisor(config(bench, port)) as sup:
        with pytest.raises(CallFailed) as raised:
            await text(sup, "crash")
        await until(lambda: sup.status()["a"].last_failure)
        await text(sup, "write")
        failure = sup.status()["a"].last_failure
    assert raised.value.kind == "outcome_unknown" and len(bench.calls("crash")) == 1
    assert (failure.exit_status, failure.stderr) == (3, ("last words",))
    assert failure.stray_stdout == ("a banner",)


async def test_a_lost_session_keeps_the_process(bench, port, monkeypatch):
    monkeypatch.setattr(local_server, "KEEP_TIME", 60)
    async with open_supervisor(config(bench, port)) as sup:
        pid = await text(sup, "forget")
        assert await text(sup, "write") == pid
    assert len(bench.calls("write")) == 1 and not alive(pid)


async def test_a_kept_process_that_no_worker_takes_is_stopped(bench, port, monkeypatch):
    monkeypatch.setattr(local_server, "KEEP_TIME", 0)
    async with open_supervisor(config(bench, port)) as sup:
        pid = await text(sup, "forget")
        assert await text(sup, "write") != pid and not alive(pid)


async def test_one_that_grows_too_large_is_replaced(bench, port):
    async with open_supervisor(config(bench, port, maxMemory="100MB")) as sup:
        pid = await text(sup, "grow")
        await until(lambda: not alive(pid))
        assert await text(sup, "write") != pid


async def test_one_that_hangs_is_ended(bench, port):
    health = {"interval": 0.2, "timeout": 2, "failures": 1}
    entry = config(bench, port, health=health, restart=ONCE, stopTimeout=0.2)
    async with open_supervisor(entry) as sup:
        send(pid := sup.status()["a"].pid, SIGSTOP)
        assert "hung" in (await failure_of(sup)).cause and not alive(pid)


async def test_two_servers_cannot_have_one_port(bench, port):
    entries = config(bench, port, restart=ONCE, stopTimeout=0.2)
    entries["mcpServers"]["b"] = entries["mcpServers"]["a"]
    async with open_supervisor(entries) as sup:
        await until(lambda: {one.state for one in sup.status().values()} == {"ready", "failed"})
        causes = [one.last_failure.cause for one in sup.status().values() if one.last_failure]
    assert "is in use by the server" in causes[0] and bench.events().count("start") == 1


async def test_a_launcher_s_child_may_be_what_listens(bench, port, any_system):
    launcher = wrapped(bench.folder / "run", words(bench, port))
    async with open_supervisor(config(bench, port, **launcher)) as sup:
        child = await text(sup, "write")
        send(sup.status()["a"].pid, SIGKILL)
        await until(lambda: not alive(child))
        assert await text(sup, "write") != child


async def test_a_stranger_that_was_there_first_is_named(bench, port, any_system):
    with stranger(port):
        async with open_supervisor(config(bench, port, restart=ONCE)) as sup:
            failure = await failure_of(sup)
            with pytest.raises(LoginFailed):
                await sup.login("a", on_url=print)
    assert f"127.0.0.1:{port} is in use by process {os.getpid()} " in failure.cause
    assert bench.events() == []


@pytest.mark.parametrize("scheme", ["http", "ws"])
async def test_a_stranger_that_comes_during_the_start_gets_nothing(bench, port, any_system, scheme):
    script, url = {"gate": str(bench.folder / "never")}, f"{scheme}://localhost:{port}/mcp"
    entry = config(bench, port, script, restart=ONCE, url=url, start="manual")
    async with open_supervisor(entry) as sup, trio.open_nursery() as nursery:
        nursery.start_soon(try_to_start, sup)
        await until(bench.events)
        with stranger(port):
            assert f"in use by process {os.getpid()} " in (await failure_of(sup)).cause


async def try_to_start(sup):
    with contextlib.suppress(CallFailed):
        await sup.start("a")


async def test_a_stranger_that_takes_over_the_port_gets_nothing(bench, port, any_system):
    entry = config(bench, port, {"close": True}, restart=ONCE, stopTimeout=PATIENCE)
    async with open_supervisor(entry) as sup:
        pid = await text(sup, "unlisten")
        with stranger(port):
            with pytest.raises(CallFailed) as raised:
                await text(sup, "write")
            assert f"in use by process {os.getpid()} " in (await failure_of(sup)).cause
    assert raised.value.kind == "unavailable" and not alive(pid)


async def test_one_that_listens_elsewhere_is_told_so(bench, port):
    entry = config(bench, port, {"port": 0}, restart=ONCE, connectTimeout=1)
    async with open_supervisor(entry) as sup:
        failure = await failure_of(sup)
    assert f"not listening on 127.0.0.1:{port}" in failure.cause
    assert "It listens on 127.0.0.1:" in failure.remedy or "connectTimeout" in failure.remedy


def test_nothing_is_left_after_a_kill_of_mcpsup(bench, port):
    host = bench.serve(config(bench, port))
    pid = host.text("a__write")
    host.process.kill()
    assert wait_for(lambda: not alive(pid))


def inner_sidecar(bench, port, url):
    """mcpsup itself is a server of both eras, and of WebSocket."""
    args = [*MCPSUP[1:], "wrap", "--listen", str(port), "--", *bench.command()]
    return {
        "mcpServers": {"a": {"command": MCPSUP[0], "args": args, "url": url, "inheritEnv": True}}
    }


@linux_only
async def test_a_websocket_server_is_supervised(bench, port):
    async with open_supervisor(inner_sidecar(bench, port, f"ws://127.0.0.1:{port}/mcp")) as sup:
        await text(sup, "write")
        send(old := sup.status()["a"].pid, SIGKILL)
        await text(sup, "write")
        assert sup.status()["a"].pid != old
    assert len(bench.calls("write")) == 2


async def test_one_process_serves_clients_of_both_eras(bench, port):
    outer = bench.listen(inner_sidecar(bench, port, f"http://127.0.0.1:{port}/mcp"))
    url = f"{outer.url}/mcp"
    servers = {era: {"url": url, "protocol": era} for era in ("legacy", "modern")}
    async with open_supervisor({"mcpServers": servers}) as sup:
        for era in ("legacy", "modern") * 2:
            assert not (await sup.call_tool(f"{era}__a__write")).is_error
    assert len(bench.calls("write")) == 4 and "in use" not in bench.log.read_text()


@contextlib.asynccontextmanager
async def two_clients(bench, port, script=None, **settings):
    inner = config(bench, port, script, startupWait=PATIENCE, **settings)
    url = f"{bench.listen(inner).url}/servers/a/mcp"
    servers = {name: {"url": url, "protocol": "legacy"} for name in ("a", "b")}
    async with open_supervisor({"mcpServers": servers}) as sup:
        yield sup


async def test_a_client_s_session_sends_nothing_to_a_stranger(bench, port):
    async with two_clients(bench, port, {"close": True}, restart=ONCE) as sup:
        await text(sup, "unlisten")
        with stranger(port):
            result = await sup.call_tool("a__write")
    assert result.is_error and f"in use by process {os.getpid()}" in result.text


async def test_clients_have_a_session_each_with_one_process(bench, port):
    async with two_clients(bench, port) as sup:
        old = await text(sup, "write")
        assert (await sup.call_tool("b__forget")).text == old
        assert [one.get("method") for one in bench.journal()].count("initialize") == 3
        await sup.stop("b")
        assert (await text(sup, "write")).startswith(old)
        assert (await sup.call_tool("a__crash")).is_error
        new = await text(sup, "write")
        assert not new.startswith(old) and new[0].isdigit()
    assert len(bench.calls("crash")) == 1 and bench.events().count("start") == 2
