"""Opening a supervisor in one place, and closing it in another."""

import asyncio
import threading
from functools import partial

import pytest
import trio

import mcpsup
from mcpsup import aio, sync, testing
from tests.support.memory import Server, outcome, together


async def test_a_nursery_holds_it_until_any_task_closes_it(autojump_clock):
    server = Server()
    async with trio.open_nursery() as nursery:
        run = partial(mcpsup.run_supervisor, strict=True, watch=True)
        sup = await nursery.start(run, testing.config({"a": server}))
        assert (await sup.call_tool("a__read")).text == "read"
        assert await together(sup.close(), sup.close()) == [None, None]
        assert server.alive == [] and server.process.stopped_gently
    await sup.close()
    assert isinstance(await outcome(sup.call_tool("a__read")), mcpsup.Closed)


async def test_cancelling_the_nursery_stops_the_servers_in_order(autojump_clock):
    server = Server()
    async with trio.open_nursery() as nursery:
        sup = await nursery.start(mcpsup.run_supervisor, testing.config({"a": server}))
        nursery.cancel_scope.cancel()
    assert server.alive == [] and server.process.stopped_gently
    await sup.close()


async def test_a_failed_opening_comes_out_of_start_as_itself(tmp_path):
    async with trio.open_nursery() as nursery:
        with pytest.raises(mcpsup.ConfigError):
            await nursery.start(mcpsup.run_supervisor, tmp_path / "missing.json")


async def test_a_block_goes_on_after_a_close_even_by_a_callback(autojump_clock):
    async def on_event(event):
        if isinstance(event, mcpsup.ServerEnded):
            await sup.close()

    server = Server()
    async with mcpsup.open_supervisor(testing.config({"a": server}), on_event=on_event) as sup:
        server.kill()
        await trio.sleep(5)
        assert server.alive == []
        assert isinstance(await outcome(sup.list_tools()), mcpsup.Closed)


def test_asyncio_opens_it_in_one_task_and_closes_it_in_others():
    server = Server()

    async def start_up():
        return await aio.open_supervisor(testing.config({"a": server}))

    async def main():
        sup = await asyncio.create_task(start_up())
        assert (await sup.call_tool("a__read")).text == "read"
        await asyncio.gather(sup.close(), sup.close())
        assert server.alive == []
        return sup

    sup = asyncio.run(main())
    asyncio.run(sup.close())
    with pytest.raises(mcpsup.Closed):
        asyncio.run(sup.list_tools())


def test_an_awaited_opening_that_is_cancelled_leaves_nothing():
    server = Server()
    server.start_delay = 60

    async def main():
        opening = asyncio.ensure_future(aio.open_supervisor(testing.config({"a": server})))
        while not server.processes:
            await asyncio.sleep(0.001)
        opening.cancel()
        await asyncio.wait([opening])

    asyncio.run(main())
    assert server.alive == []


def test_one_thread_opens_it_and_another_closes_it():
    server = Server()
    sup = sync.open_supervisor(testing.config({"a": server}))
    assert sup.call_tool("a__read").text == "read"
    (closer := threading.Thread(target=sup.close)).start()
    closer.join()
    assert server.alive == []
    sup.close()
    with pytest.raises(mcpsup.Closed):
        sup.list_tools()
