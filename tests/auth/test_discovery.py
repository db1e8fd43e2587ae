"""No discovered address is used in the clear. No request here leaves the process."""

import httpx
import pytest
import trio

from mcpsup import LoginFailed
from mcpsup.auth.discovery import Challenge, require_safe
from mcpsup.auth.login import log_in
from mcpsup.auth.store import Login, LoginStore
from mcpsup.auth.tokens import TokenSource
from mcpsup.config.model import ServerConfig

CLEAR = "http://other.example"
ENDPOINTS = ["authorization", "token", "registration", "revocation"]


@pytest.mark.parametrize(
    ("server", "offered"),
    [
        ("http://a.example/mcp", "https://b.example"),
        ("ws://a.example/mcp", "http://A.example:9000"),
        ("https://a.example/mcp", "http://localhost:9000"),
        ("http://a.example/mcp", "http://[::1]"),
    ],
)
def test_https_loopback_and_a_plain_servers_own_host_pass(server, offered):
    assert require_safe(offered, server) == offered


@pytest.mark.parametrize(
    ("server", "offered"),
    [
        ("https://a.example/mcp", "http://a.example"),
        ("wss://a.example/mcp", "http://a.example"),
        ("http://a.example/mcp", "http://b.example"),
        ("http://127.0.0.1/mcp", "http://b.example"),
        ("http://a.example/mcp", "http://a.example@b.example"),
        ("http://a.example/mcp", "file://a.example/x"),
    ],
)
def test_any_other_address_is_refused(server, offered):
    with pytest.raises(LoginFailed, match="not HTTPS"):
        require_safe(offered, server)


@pytest.mark.parametrize("base", ["http://a.example", "https://a.example"])
@pytest.mark.parametrize("step", ["challenge", "issuer", "redirect", *ENDPOINTS])
async def test_a_login_sends_nothing_in_the_clear_to_another_host(base, step):
    def place(name):
        return CLEAR if step == name else base

    def answer(request):
        assert request.url.host == "a.example" and request.method == "GET"
        if "protected-resource" in request.url.path:
            return httpx.Response(200, json={"authorization_servers": [place("issuer")]})
        if step == "redirect":
            return httpx.Response(302, headers={"location": CLEAR})
        endpoints = {f"{name}_endpoint": f"{place(name)}/{name}" for name in ENDPOINTS}
        about = {"issuer": base, "code_challenge_methods_supported": ["S256"], **endpoints}
        return httpx.Response(200, json=about)

    challenge = Challenge(metadata_url=place("challenge") + "/protected-resource")
    async with httpx.AsyncClient(transport=httpx.MockTransport(answer)) as http:
        with pytest.raises(LoginFailed, match=r"other\.example.*not HTTPS"):
            await log_in(ServerConfig(name="a", url=f"{base}/mcp"), http, challenge, pytest.fail)


async def test_a_stored_refresh_token_is_not_sent_in_the_clear():
    server = ServerConfig(name="a", url="http://a.example/mcp")
    await LoginStore(server).replace(Login(token_url=CLEAR, refresh_token="refresh"))
    async with (
        httpx.AsyncClient(transport=httpx.MockTransport(pytest.fail)) as http,
        trio.open_nursery() as nursery,
    ):
        with pytest.raises(LoginFailed, match="not HTTPS"):
            await TokenSource(server, http, pytest.fail, nursery).current()
