"""The limits of idempotency keys, in docs/recovery.md."""

import trio

from mcpsup.protocol import codec, messages
from mcpsup.routing.idempotency.store import KeyStore
from mcpsup.supervision.caller import Client
from mcpsup.supervision.deadlines import Deadlines
from tests.support.memory import Server, outcome, supervise, text, together

MIB = 2**20


def write(sup, key="k", **arguments):
    return outcome(sup.call_tool("a__write", arguments, idempotency_key=key))


def kept(store, client, key, size):
    record = store.add((key, None), "a", b"", client)
    store.keep(record, text("x" * (size - len(codec.encode(messages.success(0, text("")))))))
    return record


async def test_the_length_of_a_key(over, autojump_clock):
    async with supervise(Server()) as sup:
        assert isinstance(await write(sup, "é" * (256 + over)), ValueError) == over


async def test_the_age_of_a_key(over, autojump_clock):
    async with supervise(server := Server(health={"interval": 9999})) as sup:
        await write(sup, sleep=100)
        await trio.sleep(3599 + 2 * over)
        await write(sup, sleep=100)
    assert len(server.calls("write")) == 1 + over


async def test_requests_that_wait_for_one_call(over, autojump_clock):
    async with supervise(Server()) as sup:
        ends = await together(*(write(sup, sleep=1) for _ in range(64 + over)))
    assert sum(getattr(one, "kind", None) == "timeout" for one in ends) == over


def test_the_keys_of_one_client(over):
    store, client = KeyStore(Deadlines()), Client()
    added = [store.add((b"%d" % n, None), "a", b"", client) for n in range(50_000 + over)]
    assert added.count(None) == over


def test_the_keys_of_all_clients(over):
    store = KeyStore(Deadlines())
    added = [store.add((b"%d" % n, None), "a", b"", Client()) for n in range(100_000 + over)]
    assert added.count(None) == over


async def test_one_outcome(over):
    store = KeyStore(Deadlines())
    record = kept(store, Client(), b"k", 16 * MIB + over)
    assert isinstance(store.outcome_of(record), Exception) == over


async def test_the_outcomes_of_one_client(over):
    store, client = KeyStore(Deadlines()), Client()
    first, *_ = [kept(store, client, b"%d" % n, MIB) for n in range(32 + over)]
    assert isinstance(store.outcome_of(first), Exception) == over


async def test_the_outcomes_of_all_clients(over):
    store = KeyStore(Deadlines())
    records = [kept(store, Client(), b"%d" % n, MIB) for n in range(64 + over)]
    assert [one.packed is None for one in records] == [False] * 64 + [True] * over
