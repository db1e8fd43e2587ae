import httpx
import trio

from mcpsup.console import api


async def test_many_open_views_hold_only_two_of_the_browsers_connections(nursery, autojump_clock):
    transport, held = httpx.ASGITransport(api.application(nursery)), []

    async def ask():
        answer = await client.post("/api/traffic", json={"version": 0})
        held.append(answer.json()["was_held"])

    async with httpx.AsyncClient(transport=transport, base_url="http://console") as client:
        async with trio.open_nursery() as views:
            for _ in range(8):
                views.start_soon(ask)
        await ask()
    assert held == [False] * 6 + [True] * 3
