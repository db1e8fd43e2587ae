import base64
import json
import subprocess
import threading

import httpx
import pytest

from mcpsup import LoginFailed, load_config, open_supervisor
from mcpsup.auth.tokens import TokenSource
from tests.support.homes import is_owners_only
from tests.support.memory import outcome, together
from tests.support.processes import IS_WINDOWS, MCPSUP, until, wait_for
from tests.support.remote import browse, status
from tests.surface.test_surface import STORED

MACHINE = {"flow": "client_credentials", "clientId": "me", "clientSecret": "hunter2"}


@pytest.fixture
def remote(remote):
    remote.protected = True
    return remote


def token_file(tmp_path):
    [path] = (tmp_path / "home" / "tokens").glob("*.json")
    return path


def log_in(bench, config):
    """On the command line, with a browser that is on another machine."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    login = bench.spawn([*MCPSUP, "login", "-c", bench.write(config), "--no-browser", "a"], **pipes)
    url = next(line for line in login.stderr if line.startswith(b"http")).decode().strip()
    output, _ = login.communicate(httpx.get(url).headers["location"].encode() + b"\n", 20)
    assert (login.returncode, output.splitlines()) == (0, [b"a: logged in"])


@pytest.mark.parametrize("method", ["body", "basic"])
async def test_client_credentials_are_sent_as_configured_and_override_a_fixed_header(
    remote, method
):
    more = {"scope": ["x", "y"], "audience": "api", "resource": "urn:r", "extra": {"tenant": 7}}
    auth = {**MACHINE, **more, "tokenUrl": f"{remote.base}/token", "clientAuthMethod": method}
    async with open_supervisor(remote.config(auth=auth, headers={"Authorization": "old"})) as sup:
        assert (await sup.call_tool("a__read")).text == "read"
    [request] = remote.seen("POST /token")
    sent = {
        "grant_type": "client_credentials",
        "scope": "x y",
        "audience": "api",
        "resource": "urn:r",
        "tenant": "7",
    }
    if method == "basic":
        assert (
            request.headers["authorization"] == f"Basic {base64.b64encode(b'me:hunter2').decode()}"
        )
        assert request.form == sent
    else:
        assert request.form == {**sent, "client_id": "me", "client_secret": "hunter2"}


async def test_the_password_flow_finds_its_token_url(remote):
    remote.on["GET /.well-known/oauth-protected-resource/mcp"] = status(302, location="/about")
    async with open_supervisor(remote.config(auth={"username": "u", "password": "p"}), strict=True):
        [grant] = remote.grants("password")
    assert (grant["username"], grant["password"], grant["resource"]) == ("u", "p", remote.url)


async def test_a_token_is_refreshed_a_minute_early(remote):
    remote.lifetime = 60.5
    async with open_supervisor(remote.config(auth=MACHINE, health={"interval": 0.1})):
        await until(lambda: remote.grants("refresh_token"))
    first, second = remote.seen("POST /token")[:2]
    assert second.time - first.time >= 0.5


async def test_a_401_is_retried_once_with_a_new_token(remote):
    async with open_supervisor(remote.config(auth=MACHINE, restart="never")) as sup:
        remote.tokens.clear()
        assert (await sup.call_tool("a__write")).text == "write"
        remote.on["tools/call"] = status(401)
        failure = await outcome(sup.call_tool("a__write"))
    assert not failure.may_have_run and "refused the credentials" in str(failure)
    assert len(remote.seen("tools/call")) == 4 and len(remote.effects) == 1


async def test_a_refused_grant_is_explained_without_its_secret(remote):
    remote.on["POST /token"] = status(
        401, {"error": "invalid_client", "error_description": "not hunter2"}
    )
    async with open_supervisor(remote.config(auth=MACHINE, restart="never")) as sup:
        assert "invalid_client" in str(sup.status()) and "hunter2" not in str(sup.status())


async def test_the_advice_to_log_in_can_be_run_as_it_is(remote, tmp_path):
    (path := tmp_path / "my config.json").write_text(json.dumps(remote.config()))
    wrapped = {"mcpServers": {"127.0.0.1": {"url": remote.url}}}
    quoted = f'"{path}"' if IS_WINDOWS else f"'{path}'"
    for config, command in ((path, f"login -c {quoted} a"), (wrapped, f"login {remote.url}")):
        async with open_supervisor(config) as sup:
            [status] = sup.status().values()
            assert status.last_failure.remedy == f"Run: mcpsup {command}"


@pytest.mark.parametrize("settings", [{}, {"auth": "oauth", "scope": "read"}])
async def test_a_server_waits_for_a_login_and_comes_up_with_it(
    remote, tmp_path, monkeypatch, settings
):
    monkeypatch.setattr("webbrowser.open", pytest.fail)
    async with open_supervisor(remote.config(**settings)) as sup:
        failure = await outcome(sup.call_tool("a__read"))
        assert (sup.status()["a"].state, failure.kind) == ("needs_auth", "needs_auth")
        assert "mcpsup login" in str(failure) and not remote.seen("GET /authorization")
        await sup.login("a", on_url=browse)
        assert (await sup.call_tool("a__read")).text == "read"
        path = token_file(tmp_path)
        assert is_owners_only(path) and is_owners_only(path.parent)
        await sup.logout("a")
        assert sup.status()["a"].state == "needs_auth" and remote.seen("POST /revocation")
        assert not any(
            token in path.read_text() for token in [*remote.tokens, *remote.refresh_tokens]
        )


def test_a_running_sidecar_picks_up_a_login_from_the_command_line(bench, remote):
    host = bench.serve(remote.config())
    log_in(bench, remote.config())
    wait_for(lambda: host.request("tools/list")["result"]["tools"])
    assert host.text("a__read") == "read"
    assert bench.run("logout", "-c", "mcp.json", "a").stdout == "a: logged out\n"
    assert (
        host.request("tools/call", name="a__read")["result"]["_meta"]["mcpsup/failure"]["kind"]
        == "needs_auth"
    )
    assert not any(token in bench.log.read_text() for token in remote.tokens)


async def test_a_step_up_fails_one_call_and_the_next_login_asks_for_both_scopes(remote):
    remote.write_scope = "write"
    async with open_supervisor(remote.config()) as sup:
        await sup.login("a", on_url=browse)
        assert (await outcome(sup.call_tool("a__write"))).kind == "needs_auth"
        assert (await sup.call_tool("a__read")).text == "read"
        await sup.login("a", on_url=browse)
        assert (await sup.call_tool("a__write")).text == "write"
    assert [visit.form["scope"] for visit in remote.seen("GET /authorization")] == [
        "read",
        "read write",
    ]


async def test_ten_calls_that_meet_an_expired_token_cause_one_refresh(remote):
    async with open_supervisor(remote.config()) as sup:
        await sup.login("a", on_url=browse)
        remote.tokens.clear()
        results = await together(*(sup.call_tool("a__write") for _ in range(10)))
    assert [result.text for result in results] == ["write"] * 10
    assert len(remote.grants("refresh_token")) == 1


def test_five_processes_that_meet_an_expired_token_cause_one_refresh(bench, remote):
    def slowly(visit):
        wait_for(lambda: len(remote.seen("tools/call")) >= 5)
        remote.usual(visit)

    log_in(bench, remote.config())
    hosts = [bench.serve(remote.config()) for _ in range(5)]
    assert all(host.request("tools/list")["result"]["tools"] for host in hosts)
    remote.tokens.clear()
    remote.on["POST /token"] = slowly
    for host in hosts:
        host.start("tools/call", name="a__write", arguments={})
    assert [host.next()["result"]["content"][0]["text"] for host in hosts] == ["write"] * 5
    assert len(remote.grants("refresh_token")) == 1
    assert (
        json.loads(token_file(bench.folder).read_text())["refresh_token"] in remote.refresh_tokens
    )


async def test_a_dead_refresh_token_means_a_new_login_and_an_outage_does_not(remote):
    async with open_supervisor(remote.config(restart={"backoff": 0.01})) as sup:
        await sup.login("a", on_url=browse)
        remote.tokens.clear()
        remote.once["POST /token"] = [status(503)]
        assert (await sup.call_tool("a__write")).text == "write"
        remote.tokens.clear()
        remote.refresh_tokens.clear()
        assert (await outcome(sup.call_tool("a__write"))).kind == "needs_auth"


@pytest.mark.parametrize(
    ("old", "new"), [("state=", "state=x"), ("iss=", "iss=x"), ("code=", "error=")]
)
async def test_a_wrong_answer_from_the_browser_gets_no_token(remote, old, new):
    async def tamper(url):
        async with httpx.AsyncClient() as browser:
            return (await browser.get(url)).headers["location"].replace(old, new)

    async with open_supervisor(remote.config()) as sup:
        with pytest.raises(LoginFailed):
            await sup.login("a", on_url=tamper)
    assert not remote.seen("POST /token")


async def test_connect_timeout_covers_a_discovery_that_never_answers(remote):
    remote.on["GET /about"] = remote.on["GET /.well-known/oauth-authorization-server"] = remote.hang
    async with open_supervisor(remote.config(connectTimeout=1)) as sup:
        with pytest.raises(LoginFailed, match="no answer in 1 s"):
            await sup.login("a", on_url=browse)
    async with open_supervisor(
        remote.config(connectTimeout=1, auth=MACHINE, restart="never")
    ) as sup:
        assert "1 s" in sup.status()["a"].last_failure.cause


async def test_a_stored_login_of_version_1_opens_and_a_newer_or_corrupt_one_harms_nothing(
    remote, tmp_path
):
    async with open_supervisor(remote.config()) as sup:
        await sup.login("a", on_url=browse)
    path, sample = token_file(tmp_path), (STORED / "login.json").read_text()
    remote.tokens["sample-access"] = "read"
    newer = sample.replace('"version": 1', '"version": 2')
    for content, state in ((sample, "ready"), ("{broken", "needs_auth"), (newer, "failed")):
        path.write_text(content)
        async with open_supervisor(remote.config(restart="never")) as sup:
            assert sup.status()["a"].state == state
    assert path.read_text() == newer


def make_due(tmp_path):
    """The stored token is still good, but it is time to refresh it."""
    path = token_file(tmp_path)
    due = path.with_suffix(".due")
    due.write_text(json.dumps({**json.loads(path.read_text()), "refresh_at": 1}))
    due.replace(path)


async def test_a_hanging_early_refresh_delays_no_call(remote, tmp_path):
    go_on = threading.Event()
    async with open_supervisor(remote.config(timeout=10)) as sup:
        await sup.login("a", on_url=browse)
        remote.on["POST /token"] = lambda visit: (go_on.wait(60), remote.usual(visit))
        make_due(tmp_path)
        try:
            results = await together(*(sup.call_tool("a__write") for _ in range(3)))
            await until(lambda: remote.grants("refresh_token"))
        finally:
            go_on.set()
    assert [getattr(result, "text", result) for result in results] == ["write"] * 3
    assert len(remote.grants("refresh_token")) == 1
    assert json.loads(token_file(tmp_path).read_text())["refresh_token"] in remote.refresh_tokens


async def test_a_refused_early_refresh_leaves_the_token_in_use(remote, tmp_path):
    async with open_supervisor(remote.config()) as sup:
        await sup.login("a", on_url=browse)
        remote.refresh_tokens.clear()
        make_due(tmp_path)
        assert (await sup.call_tool("a__write")).text == "write"
        await until(lambda: not json.loads(token_file(tmp_path).read_text())["refresh_token"])
        assert (await sup.call_tool("a__write")).text == "write"


@pytest.mark.parametrize(
    "fault",
    [
        status(400, b"<html>blocked</html>"),
        status(401),
        status(400, {"error": "temporarily_unavailable"}),
        status(200, {"error": "server_error"}),
    ],
    ids=range(4),
)
async def test_only_an_oauth_refusal_erases_a_login(remote, fault):
    async with open_supervisor(remote.config(restart={"backoff": 0.01})) as sup:
        await sup.login("a", on_url=browse)
        remote.tokens.clear()
        remote.once["POST /token"] = [fault]
        assert (await sup.call_tool("a__write")).text == "write"


@pytest.mark.parametrize(
    ("configured", "challenged", "asked"), [("", "c", "c"), ("", "", "s t"), ("own", "c", "own")]
)
async def test_client_credentials_ask_for_what_the_server_wants(
    remote, configured, challenged, asked
):
    about = {"authorization_servers": [remote.base], "scopes_supported": ["s", "t"]}
    challenge = f'Bearer resource_metadata="{remote.base}/about", scope="{challenged}"'
    remote.on["GET /about"] = status(200, about)
    remote.on["initialize"] = lambda visit: (
        remote.usual(visit)
        if visit.headers["authorization"]
        else visit.reply(401, www_authenticate=challenge)
    )
    auth = {**MACHINE, "scope": configured}
    async with open_supervisor(remote.config(auth=auth), strict=True):
        assert [grant.get("scope") for grant in remote.grants("client_credentials")] == [asked]
    assert remote.seen("GET /about")


@pytest.mark.parametrize("method", ["body", "basic"])
async def test_a_token_endpoint_that_repeats_the_secret_does_not_reveal_it(remote, method):
    def repeat(visit):
        got = visit.form.get("client_secret") or visit.headers["authorization"].split()[1]
        visit.reply(401, {"error": "invalid_client", "error_description": f"not {got}!"})

    remote.on["POST /token"] = repeat
    auth = {**MACHINE, "clientSecret": "s3cret" * 100, "clientAuthMethod": method}
    async with open_supervisor(remote.config(auth=auth, restart="never")) as sup:
        assert "not [redacted]!" in sup.status()["a"].last_failure.cause


async def test_a_handshake_that_wants_more_scope_needs_a_login(remote):
    remote.usual = status(403, www_authenticate='Bearer error="insufficient_scope", scope="more"')
    async with open_supervisor(remote.config()) as sup:
        assert sup.status()["a"].state == "needs_auth"


async def test_those_who_wait_for_a_token_share_one_failure(remote, nursery):
    remote.on["POST /token"] = status(500)
    config = load_config(remote.config(auth={**MACHINE, "tokenUrl": f"{remote.base}/token"}))
    async with httpx.AsyncClient() as http:
        tokens = TokenSource(config.servers["a"], http, None, nursery)
        errors = await together(*(tokens.current() for _ in range(30)))
    assert all(isinstance(error, LoginFailed) for error in errors)
    assert len(remote.seen("POST /token")) < 15
