"""Playwright's MCP server answers every ping after its browser is gone for good."""

import shlex

import pytest

import mcpsup
from tests.interop.browser import install_chromium, playwright, site  # noqa: F401
from tests.support.processes import alive, kill, until

CANNOT_LAUNCH = "*Browser logs:*<launching>*"


@pytest.fixture
def chromium_once(tmp_path):
    """The server launches a killed browser again, so this starts only once for each server."""
    script, browser = tmp_path / "chromium", shlex.quote(install_chromium())
    marker = f'{shlex.quote(str(tmp_path))}/"browser-of-$PPID"'
    script.write_text(
        f'#!/bin/sh\n[ -e {marker} ] && exit 1\necho $$ > {marker}\nexec {browser} "$@"\n'
    )
    script.chmod(0o755)
    return script


async def kill_browser(supervisor, site, folder):  # noqa: F811
    """Returns the pid of the server that has lost it."""
    assert not (await supervisor.call_tool("web__browser_navigate", {"url": site})).is_error
    server = supervisor.status()["web"].pid
    await kill(int((folder / f"browser-of-{server}").read_text()))
    return server


async def test_a_named_error_replaces_it(playwright, site, chromium_once, tmp_path):  # noqa: F811
    entry = playwright(executable=chromium_once, restart={"onError": [CANNOT_LAUNCH]})
    async with mcpsup.open_supervisor({"mcpServers": {"web": entry}}) as supervisor:
        old = await kill_browser(supervisor, site, tmp_path)
        for _ in range(5):  # its first errors only say that the page has closed
            result = await supervisor.call_tool("web__browser_navigate", {"url": site})
            if not result.is_error:
                break
        assert not result.is_error and not alive(old)
        assert CANNOT_LAUNCH in supervisor.status()["web"].last_failure.cause


async def test_the_health_tool_replaces_it(playwright, site, chromium_once, tmp_path):  # noqa: F811
    health = {"tool": "browser_snapshot", "interval": 0.5, "timeout": 60}
    entry = playwright(executable=chromium_once)
    async with mcpsup.open_supervisor({"mcpServers": {"web": entry}}) as supervisor:
        old = await kill_browser(supervisor, site, tmp_path)
        await supervisor.reload({"mcpServers": {"web": {**entry, "health": health}}})
        await until(lambda: not alive(old))
        assert "browser_snapshot" in supervisor.status()["web"].last_failure.cause
        await supervisor.reload({"mcpServers": {"web": entry}})
        assert not (await supervisor.call_tool("web__browser_navigate", {"url": site})).is_error
