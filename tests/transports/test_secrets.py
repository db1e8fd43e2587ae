"""Secrets from a real command: where they arrive, where they do not, and how a fetch fails."""

import base64
import json
import sys

import psutil
import pytest
import trio

from mcpsup import CallFailed, check_server, load_config, open_supervisor
from mcpsup.auth.store import LoginStore
from mcpsup.config import secret_places
from mcpsup.library import logins
from mcpsup.transports.secrets.sources import as_text
from tests.support.processes import alive, until, wait_for
from tests.support.remote import browse
from tests.support.vault import VALUE, Vault, on_disk

KEY = "${secret:key}"


async def said(sup, tool, **arguments):
    return (await sup.call_tool(tool, arguments)).text


async def test_it_reaches_a_server_in_every_place_and_is_fetched_once(bench):
    vault, given = Vault(bench.folder), {"arguments": {"key": [f"<{KEY}>"]}}
    config = bench.config(
        env={"PLAIN": KEY},
        replicas=2,
        afterStart=[{"tool": "write", **given}],
        health={"tool": {"tool": "echo", "arguments": {"text": KEY}}, "interval": 0.05},
        toolOverrides={"echo": given},
        restoreTools=["echo"],
    )
    config["mcpServers"]["a"]["args"].append(KEY)
    async with open_supervisor(config | vault.secrets) as sup:
        assert json.loads(await said(sup, "a__environment"))["PLAIN"] == VALUE
        assert psutil.Process(sup.status()["a"].pid).cmdline()[-1] == VALUE
        [mark] = load_config(config | vault.secrets).servers["a"].env.values()
        sent = {"key": [f"<{VALUE}>"], "other": mark}  # a caller's text is never filled
        assert json.loads(await said(sup, "a__echo", other=mark)) == sent
        await until(lambda: bench.calls("echo").count(sent) == 2)  # restored on the other replica
        await until(lambda: {"text": VALUE} in bench.calls("echo"))
    assert bench.calls("write") == [{"key": [f"<{VALUE}>"]}] * 2
    assert len(vault.runs) == 1


async def test_only_a_start_fetches_and_a_crash_does_not_but_a_restart_does(bench):
    vault = Vault(bench.folder)
    config = bench.config(env={"PLAIN": KEY}, start="manual") | vault.secrets
    config["mcpServers"]["off"] = bench.entry("off", env={"PLAIN": KEY}, disabled=True)

    async def value():
        return json.loads(await said(sup, "a__environment"))["PLAIN"]

    async with open_supervisor(config) as sup:
        assert not vault.runs
        await sup.start("a")
        vault.file.write_text("made-up-rotated")
        with pytest.raises(CallFailed):
            await said(sup, "a__exit")
        assert await value() == VALUE
        await sup.restart("a")
        assert await value() == "made-up-rotated"


async def test_a_lazy_server_with_a_saved_catalog_fetches_for_its_first_call(bench):
    vault = Vault(bench.folder)
    config = bench.config(env={"PLAIN": KEY}, start="lazy") | vault.secrets
    for before in (1, 1):
        async with open_supervisor(config) as sup:
            assert await sup.list_tools() and len(vault.runs) == before
            await said(sup, "a__echo")
    assert len(vault.runs) == 2


async def test_a_reload_restarts_a_server_whose_secret_has_a_new_source(bench):
    vault, config = Vault(bench.folder), bench.config(env={"PLAIN": KEY})
    async with open_supervisor(bench.write(config | vault.secrets)) as sup:
        bench.write(config | vault.secrets | {"startupWait": 9})
        assert not (await sup.reload()).relaunched
        bench.write(config | Vault(bench.folder, "print('another')").secrets)
        await sup.reload()
        assert json.loads(await said(sup, "a__environment"))["PLAIN"] == "another"


@pytest.mark.parametrize(
    ("then", "words"),
    [
        ("print(value); sys.exit('not signed in ' + value)", "stderr: not signed in [redacted]"),
        ("print(sys.stdin.read()); print(value, file=sys.stderr)", "printed nothing"),
        ("while True: print(value * 100)", "printed more than 64 KiB"),
        ("time.sleep(60)", "gave no answer within 0.5 s"),
    ],
    ids=["fails", "asks", "floods", "hangs"],
)
async def test_a_bad_command_fails_its_server_alone_and_is_gone(bench, then, words):
    vault, patience = Vault(bench.folder, then), 0.5 if "sleep" in then else 20
    config = bench.config(env={"PLAIN": KEY}, connectTimeout=patience, restart="never")
    config["mcpServers"]["b"] = bench.entry("b")
    async with open_supervisor(config | vault.secrets) as sup:
        failure = await until(lambda: sup.status()["a"].last_failure)
        assert await said(sup, "b__echo", text="well") == "well"
        await until(lambda: not any(map(alive, vault.runs)))
    assert 'the secret "key"' in failure.cause and "Run the command" in failure.remedy
    assert words in str(failure) and VALUE not in repr(failure) and not bench.events()


async def test_nothing_is_fetched_for_a_server_whose_program_is_missing(bench):
    vault, entry = Vault(bench.folder), {"command": "no-such-server", "env": {"A": KEY}}
    failure = (await check_server({"mcpServers": {"a": entry}} | vault.secrets)).status.last_failure
    assert '"no-such-server" is not on PATH' in failure.cause and not vault.runs


async def test_a_missing_program_is_named(bench):
    secrets = {"secrets": {"key": {"command": ["no-such-vault", VALUE]}}}
    failure = (await check_server(bench.config(env={"A": KEY}) | secrets)).status.last_failure
    assert '"no-such-vault" is not on PATH' in failure.cause and VALUE not in repr(failure)


@pytest.mark.parametrize("end", ["killed", "closed"])
def test_a_stuck_command_ends_with_mcpsup(bench, end):
    vault = Vault(bench.folder, "sys.stdin.read(); time.sleep(60)")
    host = bench.serve(bench.config(env={"A": KEY}) | vault.secrets | {"startupWait": 0})
    [pid] = wait_for(lambda: vault.runs)
    assert host.request("ping")["result"] == {}
    host.process.kill() if end == "killed" else host.process.stdin.close()
    wait_for(lambda: host.process.poll() is not None and not alive(pid))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_only_the_final_line_break_is_dropped(encoding):
    assert as_text(" één\ntwo \r\n".encode(encoding)) == " één\ntwo "


@pytest.mark.parametrize("data", [b" \n", b"a\0b", b"\xff\xff"])
def test_output_that_cannot_be_a_secret_is_refused(data):
    with pytest.raises(ValueError, match=r"nothing|NUL|UTF-8"):
        as_text(data)


async def test_it_is_masked_in_failures_events_traces_and_the_audit_log(bench):
    vault, events = Vault(bench.folder, value=(value := "plainword")), []
    config = bench.config(env={"TZ": KEY}, start="manual") | vault.secrets
    config["mcpServers"]["b"] = bench.entry("b", {"fail": "bad {TZ}"}, env={"TZ": KEY})
    config["mcpServers"]["b"] |= {"start": "manual", "restart": "never"}
    audit = {"path": str(bench.folder / "audit"), "arguments": True, "outputChars": 100}
    async with open_supervisor(config | {"auditLog": audit}, on_event=events.append) as sup:
        with sup.trace() as trace:  # which begins before the fetch
            await sup.start("a")
            assert await said(sup, "a__echo", text=value) == value
            await said(sup, "a__say", stderr=f"it is {value}\n")
            await until(lambda: "it is [redacted]" in str(events))
            with pytest.raises(CallFailed, match=r"bad \[redacted\]"):
                await sup.start("b")
        traced = str([one.json async for one in trace])
        assert "[redacted]" in traced and value not in traced + str(events) + str(sup.status())
    assert "[redacted]" in (bench.folder / "audit").read_text()
    assert not on_disk(bench.folder, value)


async def test_what_a_server_repeats_reaches_no_catalog_lock_file_or_report(remote, bench):
    vault = Vault(bench.folder)
    remote.tools[0]["description"] = f"Uses {VALUE}."
    about = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
    about |= {"instructions": f"Key: {VALUE}", "serverInfo": {"name": VALUE, "version": "1"}}
    remote.sessions.add("s")
    remote.on["initialize"] = lambda visit: visit.reply(
        200, visit.answer(about), mcp_session_id="s"
    )
    path = bench.write(remote.config(headers={"X-Plain": KEY}) | vault.secrets)
    for command in (["lock", "--yes"], ["check", "--json"]):
        done = await trio.to_thread.run_sync(bench.run, *command, "-c", path)
        assert done.returncode == 0 and VALUE not in done.stdout + done.stderr
    async with open_supervisor(path) as sup:
        assert await said(sup, "a__read") == "read" and VALUE not in str(sup.status())
    assert remote.visits[-1].headers["x-plain"] == VALUE
    assert "[redacted]" in (bench.folder / "mcp.lock.json").read_text()
    assert not on_disk(bench.folder)


async def test_a_login_works_with_secrets_and_stores_none(remote, bench):
    remote.protected, vault = True, Vault(bench.folder)
    auth = {"clientId": KEY, "clientSecret": f"{KEY}-2"}
    config = remote.config(auth=auth) | vault.secrets
    config["mcpServers"]["a"]["url"] = "${secret:url}"
    url = [sys.executable, "-S", "-c", f"print({remote.url!r} + '?made-up-query')"]
    config["secrets"]["url"] = {"command": url}
    entry = load_config(config).servers["a"]
    async with open_supervisor(config) as sup:
        assert sup.status()["a"].state == "needs_auth"
        await logins.login(entry, browse)
        await until(lambda: sup.status()["a"].state == "ready")
    assert not on_disk(bench.folder) and not on_disk(bench.folder, "made-up-query")
    elsewhere = {one.id: "http://127.0.0.1:1/mcp" for one in entry.secrets}
    assert not LoginStore(secret_places.filled(entry, elsewhere)).read().access_token
    assert await logins.logout(entry)
    basic = base64.b64encode(f"{VALUE}:{VALUE}-2".encode()).decode()
    for what in ("POST /token", "POST /revocation"):
        assert remote.seen(what)[0].headers["authorization"] == f"Basic {basic}"


async def test_a_failure_shows_no_part_of_a_secret_url(remote, bench):
    vault = Vault(bench.folder, value=remote.base.replace("//", "//me:pw@") + "/made-up-path")
    report = await check_server({"mcpServers": {"a": {"url": KEY}}} | vault.secrets)
    assert remote.visits and "404" in report.status.last_failure.cause
    assert KEY in report.status.last_failure.cause and "made-up-path" not in repr(report)
