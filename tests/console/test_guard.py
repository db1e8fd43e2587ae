"""Who may use the console, and how its pages are confined."""

import re

import pytest

from mcpsup import ConfigError, Error
from mcpsup.console.service import open_console

READS = ["overview", "server", "logs", "catalog", "jobs/1", "jobs/1/answer", "traffic/1"]
ACTIONS = ["command", "call", "jobs/1/cancel", "traffic", "traffic/clear"]


async def test_nothing_is_read_or_done_without_the_token(listening):
    token = listening.token
    wrong = [{}, {"authorization": f"Bearer {token[:-1]}"}, {"authorization": b"Bearer \xe9"}]
    for headers in [*wrong, {"cookie": f"token={token}"}, {"authorization": f"Basic {token}"}]:
        for method, paths in (("GET", READS), ("POST", ACTIONS)):
            for path in paths:
                answer = await listening.request(method, f"/api/{path}", headers=headers)
                assert answer.status_code == 401 and token not in answer.text
    for path in ("/", "/?token=", "/?token=%ff", f"/api/overview?token={token[1:]}"):
        assert (await listening.get(path)).status_code == 401
    for path in ("/", "/api/overview"):
        assert (await listening.get(f"{path}?token={token}")).status_code == 200
    assert (await listening.get("/api/overview", headers=listening.bearer)).status_code == 200


async def test_another_host_or_origin_is_refused_even_with_the_token(listening):
    own, port = str(listening.base_url).rstrip("/"), listening.base_url.port

    async def status(**headers):
        return (
            await listening.get("/api/overview", headers=listening.bearer | headers)
        ).status_code

    for host in ("example.com", "127.0.0.1.example.com", "example.com@127.0.0.1", "0.0.0.0", ""):
        assert await status(host=f"{host}:{port}") == 403
    for host in ("localhost:9", "127.0.0.1"):
        assert await status(host=host, origin=f"http://{host}") == 403
    for origin in ("https://example.com", "null", "http://127.0.0.1:1", own + ".example.com"):
        assert await status(origin=origin) == 403
    assert await status(origin=own) == 200
    assert await status(host=f"localhost:{port}", origin=f"http://localhost:{port}") == 200


async def test_no_action_is_taken_on_a_get(listening):
    for path in ACTIONS:
        for ask in (listening.get, listening.head):
            answer = await ask(f"/api/{path}?command=stop", headers=listening.bearer)
            assert answer.status_code == 405


async def test_every_answer_is_confined_and_sets_no_cookie(listening):
    for path in (f"/?token={listening.token}", "/", "/ui/main.js", "/ui/none", "/api/overview"):
        headers = (await listening.get(path)).headers
        policy = headers["content-security-policy"]
        assert "unsafe" not in policy and "*" not in policy and "set-cookie" not in headers
        for rule in ("default-src 'none'", "frame-ancestors 'none'", "require-trusted-types-for"):
            assert rule in policy
        assert (headers["referrer-policy"], headers["cache-control"]) == ("no-referrer", "no-store")


async def test_the_page_needs_only_files_of_the_package(listening):
    seen, wanted = set(), {""}
    while wanted - seen:
        seen.add(name := (wanted - seen).pop())
        text = (await listening.get(f"/ui/{name}")).raise_for_status().text
        wanted |= set(re.findall(r'"(?:/ui|\.)/([\w.]+)"', text))
        assert set(re.findall(r"https?://[\w.]+", text)) <= {"http://www.w3.org"}  # a namespace
    assert {"theme.css", "form.js"} < seen
    for path in ("/ui/..%2fguard.py", "/ui/..%2fapi%2foverview"):
        assert (await listening.get(path)).status_code == 404


async def test_a_bad_request_is_told_what_is_wrong(listening):
    place = {"instance": "x", "server": "a"}
    call = {**place, "method": "tools/call", "target": "t"}
    for path, body, status, words in [
        ("command", {**place, "command": "shutdown"}, 400, "shutdown"),
        ("command", {**place, "command": "stop"}, 410, "has ended"),
        ("call", {**call, "arguments": "{'a': 1}"}, 400, "not JSON"),
        ("call", {**call, "arguments": "[" * 5000}, 400, "not JSON"),
        ("call", {**call, "arguments": "[]"}, 400, "JSON object"),
        ("call", {**call, "arguments": " " * 17_000_000}, 400, "at most 16 MB"),
        (
            "call",
            {**call, "arguments": '{"a": "[redacted]"}', "is_from_trace": True},
            400,
            "secret",
        ),
        ("traffic", [], 400, "object"),
    ]:
        answer = await listening.post(f"/api/{path}", json=body, headers=listening.bearer)
        assert (answer.status_code, words in answer.json()["error"]) == (status, True), answer.text


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "example.com"])
async def test_it_listens_only_on_loopback(host):
    with pytest.raises(ConfigError, match="only on loopback"):
        async with open_console(host, 0):
            pass


async def test_a_port_that_is_taken_is_named(listening):
    with pytest.raises(Error, match=f"cannot listen on 127.0.0.1:{listening.base_url.port}"):
        async with open_console("localhost", listening.base_url.port):
            pass
