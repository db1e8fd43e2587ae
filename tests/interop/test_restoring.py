"""Playwright's MCP server is back on its page after a kill."""

import mcpsup
from tests.interop.browser import playwright, site  # noqa: F401
from tests.support.processes import kill


async def test_the_browser_is_back_on_its_page_after_a_kill(playwright, site):  # noqa: F811
    entry = playwright(restoreTools=["browser_navigate"], stateful=True)
    async with mcpsup.open_supervisor({"mcpServers": {"web": entry}}, strict=True) as sup:
        for page in ("first", "second"):
            await sup.call_tool("web__browser_navigate", {"url": f"{site}/{page}"})
        await kill(sup.status()["web"].pid)
        result = await sup.call_tool("web__browser_snapshot")
        assert "This is /second" in result.text
        assert (result.restarted, result.restored) == (True, ("browser_navigate",))
