"""How connections to a remote server are reused and closed, and what many of them cost."""

import cProfile
import gc
import pstats
import socket
import ssl
import threading

import httpx
import pytest
import trio
import trustme

from mcpsup import load_config, open_supervisor
from mcpsup.transports.remote.endpoint import open_endpoint
from mcpsup.transports.remote.pool import MAX_IDLE_TIME, ConnectionPool
from mcpsup.transports.remote.proxies import proxy_for
from tests.support.memory import outcome, text, together
from tests.support.processes import IS_WINDOWS, until
from tests.support.remote import Remote, Visit


class KeepAliveVisit(Visit):
    """One connection, with all its requests."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        remote = self.server.remote
        remote.accepted.append(self.connection)
        remote.open.add(self.connection)
        try:
            super().handle()
        except OSError:
            pass
        finally:
            remote.open.remove(self.connection)

    def reply(self, status, body=b"", **headers):
        if isinstance(body, dict):
            body = httpx.Response(200, json=body).content
            headers["content_type"] = "application/json"
        super().reply(status, body, content_length=str(len(body)), **headers)


class KeepAliveRemote(Remote):
    """It keeps connections open, and answers calls once `width` of them are waiting."""

    def __init__(self, tls=None):
        super().__init__(tls)
        self._http.RequestHandlerClass, self._http.request_queue_size = KeepAliveVisit, 1024
        self.accepted, self.open = [], set()
        self.on = {"tools/call": self.call, "GET /wait": self.wait}
        self.expect(1)

    def expect(self, width):
        self._barrier = threading.Barrier(width, timeout=60)

    def wait(self, visit):
        self._barrier.wait()
        visit.reply(200)

    def call(self, visit):
        self.effects.append(visit.headers["cookie"])
        self._barrier.wait()
        visit.reply(200, visit.answer(text("done")))


@pytest.fixture
def remote():
    with KeepAliveRemote() as server:
        yield server


@pytest.fixture
def patient(monkeypatch):
    """On a slow machine, too, no connection is closed for its age."""
    monkeypatch.setattr("mcpsup.transports.remote.pool.MAX_IDLE_TIME", 600)


async def burst(sup, remote, width):
    remote.expect(width)
    results = await together(*(sup.call_tool("a__write") for _ in range(width)))
    assert [getattr(result, "text", result) for result in results] == ["done"] * width


async def test_a_call_among_256_takes_the_work_of_one_among_8(remote, patient):
    """Work is the number of function calls."""
    work = {}
    async with open_supervisor(remote.config()) as sup:
        for width in (8, 256):
            await burst(sup, remote, width)
            with cProfile.Profile() as profile:
                for _ in range(256 // width):
                    await burst(sup, remote, width)
            work[width] = pstats.Stats(profile).total_calls
    assert work[256] < 1.5 * work[8]


async def test_bursts_share_their_connections_and_none_outlives_the_supervisor(remote, patient):
    async with open_supervisor(remote.config()) as sup:
        for _ in range(3):
            await burst(sup, remote, 64)
        assert 64 <= len(remote.accepted) < 128
    await until(lambda: not remote.open)


async def test_idle_connections_are_closed_without_a_further_request(remote, monkeypatch):
    monkeypatch.setattr("mcpsup.transports.remote.pool.MAX_IDLE_TIME", 0.05)
    async with open_supervisor(remote.config(health={"interval": 600})) as sup:
        for _ in range(2):
            await burst(sup, remote, 8)
            await until(lambda: not remote.open)


async def test_connections_that_a_trickle_does_not_need_are_closed(remote, mock_clock, nursery):
    pool = ConnectionPool(ssl.create_default_context(), None, max_idle=8)
    nursery.start_soon(pool.close_idle_connections)
    async with httpx.AsyncClient(transport=pool) as http:
        remote.expect(8)
        async with trio.open_nursery() as requests:
            for _ in range(8):
                requests.start_soon(http.get, f"{remote.base}/wait")
        remote.expect(1)
        for _ in range(16):
            await http.get(f"{remote.base}/wait")
            mock_clock.jump(MAX_IDLE_TIME / 10)
        mock_clock.rate = 1
        await until(lambda: len(remote.open) == 1)


async def test_no_more_idle_connections_are_kept_than_the_bound(remote):
    remote.expect(8)
    pool = ConnectionPool(ssl.create_default_context(), None, max_idle=3)
    async with httpx.AsyncClient(transport=pool) as http:
        await together(*(http.get(f"{remote.base}/wait") for _ in range(8)))
        await until(lambda: len(remote.open) == 3)


async def test_a_write_is_not_sent_on_a_connection_that_the_server_has_closed(remote, patient):
    async with open_supervisor(remote.config()) as sup:
        await burst(sup, remote, 8)
        for connection in list(remote.open):
            connection.shutdown(socket.SHUT_RDWR)
        await until(lambda: IS_WINDOWS or not remote.open)  # there, that ends no read of its own
        await burst(sup, remote, 8)
        assert sup.status()["a"].restarts == 0
    assert len(remote.effects) == 16


async def test_a_write_whose_reused_connection_breaks_is_not_sent_again(remote):
    async with open_supervisor(remote.config()) as sup:
        await burst(sup, remote, 1)
        remote.once["tools/call"] = [lambda visit: visit.connection.shutdown(socket.SHUT_RDWR)]
        assert (await outcome(sup.call_tool("a__write"))).kind == "outcome_unknown"
        await burst(sup, remote, 1)
    assert len(remote.effects) == 2


async def test_the_connection_of_a_call_that_timed_out_is_closed(remote, patient):
    ends = []
    remote.once["tools/call"] = [lambda visit: ends.append(visit.rfile.read())]
    async with open_supervisor(remote.config()) as sup:
        assert (await outcome(sup.call_tool("a__write", timeout=0.5))).kind == "timeout"
        assert await until(lambda: ends) == [b""]
        await burst(sup, remote, 1)


async def test_a_cookie_is_sent_on_every_connection(remote):
    remote.once["tools/call"] = [
        lambda visit: visit.reply(200, visit.answer(text("set")), set_cookie="node=7")
    ]
    async with open_supervisor(remote.config()) as sup:
        await sup.call_tool("a__write")
        await burst(sup, remote, 8)
    assert remote.effects == ["node=7"] * 8


async def test_a_private_ca_holds_for_every_connection(tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with KeepAliveRemote(tls) as remote:
        async with open_supervisor(remote.config(caFile=str(tmp_path / "ca.pem"))) as sup:
            await burst(sup, remote, 8)
        await until(lambda: not remote.open)


async def test_a_finished_request_is_freed_without_the_garbage_collector(remote):
    def requests():
        return sum(type(one) is httpx.Request for one in gc.get_objects())

    async with open_supervisor(remote.config()) as sup:
        gc.disable()
        try:
            before = requests()
            for _ in range(20):
                await burst(sup, remote, 1)
            assert requests() - before < 5
        finally:
            gc.enable()


async def test_closing_an_endpoint_does_not_interrupt_a_cancelled_caller(remote):
    with trio.CancelScope() as caller:
        async with open_endpoint(load_config(remote.config()).servers["a"]):
            caller.cancel()
    assert not caller.cancelled_caught


async def test_a_proxy_that_cannot_be_used_fails_the_start(remote, monkeypatch):
    monkeypatch.setenv("all_proxy", "ftp://127.0.0.1")
    async with open_supervisor(remote.config(restart="never")) as sup:
        assert "its proxy cannot be used" in sup.status()["a"].last_failure.cause


@pytest.mark.parametrize(("exempt", "is_proxied"), [("127.0.0.1", False), ("localhost", True)])
async def test_no_proxy_is_honoured(remote, monkeypatch, exempt, is_proxied):
    with Remote() as proxy:
        monkeypatch.setenv("http_proxy", proxy.base)
        monkeypatch.setenv("no_proxy", exempt)
        async with open_supervisor(remote.config(restart="never")):
            assert (bool(proxy.visits), bool(remote.visits)) == (is_proxied, not is_proxied)


@pytest.mark.parametrize(
    ("exempt", "direct", "proxied"),
    [
        ("a.test, *", "http://b.test", None),
        ("A.test b.test", "ws://x.a.test", "http://xa.test"),
        (".a.test", "http://x.a.test", "http://a.test"),
        ("*.a.test", "http://x.a.test", "http://xa.test"),
        ("a.test:443", "wss://a.test", "http://a.test"),
        ("http://a.test", "http://a.test", "https://a.test"),
        ("10.0.0.0/8", "http://10.1.2.3", "http://11.0.0.1"),
        ("::1", "http://[::1]:1", "http://[::2]"),
        ("[::1]", "http://[::1]", "http://127.0.0.1"),
        ("[::1]:8080", "http://[::1]:8080", "http://[::1]"),
        ("fd00::/8", "http://[fd12::1]", "http://[fe80::1]"),
        ("[,<local>,:,.,a:b:c,10.0.0.0/99,a.test", "http://a.test", "http://b.test"),
    ],
)
def test_no_proxy_takes_names_addresses_and_ranges(monkeypatch, exempt, direct, proxied):
    for variable in ("http_proxy", "https_proxy"):
        monkeypatch.setenv(variable, "127.0.0.1:1")
    monkeypatch.setenv("no_proxy", exempt)
    assert proxy_for(direct, "") == ""
    assert not proxied or proxy_for(proxied, "") == "http://127.0.0.1:1"


async def test_proxy_settings_that_concern_other_hosts_fail_no_server(remote, monkeypatch):
    monkeypatch.setenv("all_proxy", "socks5://127.0.0.1:1")
    monkeypatch.setenv("no_proxy", "fd00::/8,[::1],127.0.0.0/8")
    async with open_supervisor(remote.config(restart="never")) as sup:
        assert sup.status()["a"].state == "ready"
