"""Providers that are old, strict or misconfigured, and servers that guard only some tools."""

import pytest

from mcpsup import LoginFailed, open_supervisor
from tests.support.memory import outcome
from tests.support.remote import OldRemote, browse, status

METADATA = "GET /.well-known/oauth-authorization-server"
MACHINE = {"flow": "client_credentials", "clientId": "me", "clientSecret": "hunter2"}


@pytest.fixture
def remote(remote):
    remote.protected = True
    return remote


async def log_in(remote, **auth):
    async with open_supervisor(remote.config(auth={"scope": "read", **auth})) as sup:
        await sup.login("a", on_url=browse)
        assert (await sup.call_tool("a__read")).text == "read"


def serve_as(remote, what):
    def serve(visit):
        usual, visit.what = visit.what, what
        remote.usual(visit)
        visit.what = usual

    return serve


def endpoints(remote):
    return {"authorizationUrl": f"{remote.base}/authorization", "tokenUrl": f"{remote.base}/token"}


def guard(remote, is_guarded, *methods):
    def serve(visit):
        if is_guarded(visit) and not visit.headers["authorization"]:
            visit.reply(401, www_authenticate=f'Bearer resource_metadata="{remote.base}/about"')
        else:
            remote.usual(visit)

    remote.protected, remote.on = False, dict.fromkeys(methods, serve)


def is_write(visit):
    return visit.message["params"]["name"] == "write"


async def test_a_401_for_one_tool_leaves_the_others_working_and_a_login_opens_it(remote):
    guard(remote, is_write, "tools/call")
    async with open_supervisor(remote.config(scope="read")) as sup:
        failure = await outcome(sup.call_tool("a__write"))
        assert (failure.kind, failure.may_have_run) == ("needs_auth", False)
        assert (await sup.call_tool("a__read")).text == "read"
        assert (sup.status()["a"].state, len(remote.seen("initialize"))) == ("ready", 1)
        await sup.login("a", on_url=browse)
        assert (await sup.call_tool("a__write")).text == "write"


async def test_a_401_for_one_tool_spares_the_others_with_a_fixed_token_on_the_old_transport():
    with OldRemote() as remote:
        remote.once["tools/call"] = [status(401)]
        config = remote.config(headers={"Authorization": "Bearer weak"}, restart="never")
        async with open_supervisor(config) as sup:
            assert (await outcome(sup.call_tool("a__write"))).kind == "needs_auth"
            assert (await sup.call_tool("a__read")).text == "read"


async def test_a_server_that_guards_the_methods_it_does_not_know_is_reached(remote):
    guard(remote, bool, "server/discover")
    async with open_supervisor(remote.config()) as sup:
        assert (await sup.call_tool("a__read")).text == "read"


async def test_a_bare_401_points_to_a_header_too(remote):
    remote.usual = lambda visit: visit.reply(401 if visit.path == "/mcp" else 404)
    async with open_supervisor(remote.config()) as sup:
        assert '"headers"' in sup.status()["a"].last_failure.remedy
        with pytest.raises(LoginFailed, match=r'no OAuth metadata.*"headers"'):
            await sup.login("a", on_url=browse)


async def test_without_metadata_the_default_paths_are_tried(remote):
    remote.on = {
        "GET /about": status(404),
        METADATA: status(404),
        "POST /register": serve_as(remote, "POST /registration"),
        "GET /authorize": serve_as(remote, "GET /authorization"),
    }
    await log_in(remote)
    async with open_supervisor(remote.config(auth=MACHINE), strict=True):
        assert remote.grants("client_credentials")


async def test_an_outage_of_the_metadata_is_not_taken_for_its_absence(remote):
    remote.on = {"GET /about": status(404), METADATA: status(503)}
    with pytest.raises(LoginFailed, match="HTTP 503"):
        await log_in(remote)
    assert not remote.seen("POST /register")


async def test_each_login_registers_anew_and_keeps_its_client_if_it_cannot(remote):
    answers = [status(201, {"client_id": name}) for name in ("deleted", "new")]
    remote.once["POST /registration"] = [*answers, status(429)]
    for _ in range(3):
        await log_in(remote)
    clients = [visit.form["client_id"] for visit in remote.seen("GET /authorization")]
    assert clients == ["deleted", "new", "new"]


async def test_a_secret_that_comes_with_the_method_none_is_used(remote):
    client = {"client_id": "c", "client_secret": "issued", "token_endpoint_auth_method": "none"}
    remote.on["POST /registration"] = status(201, client)
    await log_in(remote)
    assert remote.grants("authorization_code")[0]["client_secret"] == "issued"


async def test_resource_false_leaves_the_parameter_out_everywhere(remote):
    remote.once["POST /token"] = [status(400, {"error": "invalid_target"})]
    with pytest.raises(LoginFailed, match='"resource": false'):
        await log_in(remote)
    remote.visits.clear()
    await log_in(remote, resource=False)
    remote.tokens.clear()
    for auth in ({}, MACHINE):
        async with open_supervisor(remote.config(auth={**auth, "resource": False}), strict=True):
            pass
    assert remote.grants("refresh_token") and remote.grants("client_credentials")
    assert not any("resource" in visit.form for visit in remote.visits)


async def test_another_issuer_is_refused_unless_the_endpoints_are_named(remote):
    names = {f"{name}_endpoint": f"{remote.base}/{name}" for name in ("token", "registration")}
    remote.on[METADATA] = status(200, {"issuer": f"{remote.base}/tenant", **names})
    with pytest.raises(LoginFailed, match=r'names the issuer.*"tokenUrl"'):
        await log_in(remote)
    assert not remote.seen("POST /registration")
    await log_in(remote, **endpoints(remote))
    assert remote.seen("POST /registration")


@pytest.mark.parametrize("named", ["resource", "endpoints"])
async def test_another_resource_is_refused_unless_it_or_the_endpoints_are_named(remote, named):
    other = f"{remote.base}/other"
    about = {"resource": other, "authorization_servers": [remote.base]}
    remote.on["GET /about"] = status(200, about)
    for auth in ({}, {"resource": False}, {"resource": f"{other}s"}):
        with pytest.raises(LoginFailed, match='give it as "resource"'):
            await log_in(remote, **auth)
    await log_in(remote, **({"resource": other} if named == "resource" else endpoints(remote)))
    [grant] = remote.grants("authorization_code")
    assert grant["resource"] == (other if named == "resource" else remote.url)


async def test_named_endpoints_take_no_registration_from_another_provider(remote):
    foreign = {"token_endpoint": "http://127.0.0.1:1/token"}
    foreign["registration_endpoint"] = f"{remote.base}/registration"
    remote.on = {METADATA: status(200, foreign), "POST /register": status(201, {"client_id": "c"})}
    await log_in(remote, **endpoints(remote))
    assert not remote.seen("POST /registration")


@pytest.mark.parametrize("refusal", [status(400, {"error": "invalid_client"}), status(401)])
async def test_a_wrong_client_secret_is_named(remote, refusal):
    remote.on["POST /token"] = refusal
    async with open_supervisor(remote.config(auth=MACHINE, restart="never")) as sup:
        assert '"clientSecret"' in sup.status()["a"].last_failure.remedy
    with pytest.raises(LoginFailed, match='"clientSecret"'):
        await log_in(remote, clientId="me", clientSecret="wrong")


async def test_a_wrong_client_secret_does_not_erase_a_login(remote):
    auth = {"clientId": "me", "clientSecret": "hunter2"}
    await log_in(remote, **auth)
    remote.tokens.clear()
    remote.once["POST /token"] = [status(401, {"error": "invalid_client"})]
    async with open_supervisor(remote.config(auth=auth, restart={"backoff": 0})) as sup:
        assert (await sup.call_tool("a__read")).text == "read"
