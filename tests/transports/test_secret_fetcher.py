"""How often a secret is fetched, which is how often a user may be prompted."""

import contextlib

import pytest
import trio

from mcpsup.config.model import Secret, ServerConfig
from mcpsup.transports.base import Failure, LaunchFailed
from mcpsup.transports.secrets.fetcher import KEEP_VALUE, SecretFetcher

CONFIG = ServerConfig(name="a", secrets=(Secret("key", "key.1", command=("op",)),))


class Source:
    def __init__(self, nursery, takes=1, fails=False):
        self.takes, self.fails, self.times, self.running = takes, fails, [], 0
        self.fetcher = SecretFetcher(self.fetch, nursery)

    async def fetch(self, secret):
        self.times.append(trio.current_time())
        self.running += 1
        try:
            await trio.sleep(self.takes)
        finally:
            self.running -= 1
        return Failure(cause="denied") if self.fails else f"fetcher-value-{len(self.times)}"

    async def get(self, **settings):
        config = ServerConfig(name="a", secrets=CONFIG.secrets, **settings)
        return (await self.fetcher.values_for(config))["key.1"][-1]


async def test_a_value_is_used_again_until_it_is_old_or_the_user_asks(nursery, autojump_clock):
    source = Source(nursery)
    assert [await source.get(), await source.get()] == ["1", "1"]
    await trio.sleep(KEEP_VALUE)
    assert await source.get() == "2"
    source.fetcher.forget(CONFIG)
    assert await source.get() == "3"


async def test_a_guest_gets_what_its_process_has(nursery, autojump_clock):
    source, local = Source(nursery), {"command": "x", "url": "http://127.0.0.1:1"}
    await source.get(**local)
    await trio.sleep(KEEP_VALUE)
    assert await source.get(**local, is_guest=True) == "1"


async def test_a_shared_fetch_outlasts_its_least_patient_server(nursery, autojump_clock):
    source = Source(nursery, takes=10)

    async def impatient():
        with pytest.raises(LaunchFailed, match="no answer within 2 s"):
            await source.get(connect_timeout=2)

    nursery.start_soon(impatient)
    await trio.sleep(1)
    assert await source.get() == "1" and len(source.times) == 1


@pytest.mark.parametrize("takes", [1, 1000], ids=["denied", "stuck"])
async def test_a_failure_is_tried_again_ever_more_rarely(nursery, autojump_clock, takes):
    source = Source(nursery, takes, fails=True)
    while len(source.times) < 7:
        with contextlib.suppress(LaunchFailed):
            await source.get(connect_timeout=1)
        await trio.sleep(1)
    pauses = [later - one - 1 for one, later in zip(source.times, source.times[1:], strict=False)]
    assert pauses == [5, 15, 45, 135, 300, 300] and not source.running


async def test_a_fetch_that_nobody_waits_for_ends_and_is_no_failure(nursery, autojump_clock):
    source = Source(nursery, takes=10)
    with trio.move_on_after(1):
        await source.get()
    assert await source.get() == "2" and not source.running
