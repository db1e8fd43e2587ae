"""A question's callback knows the call that caused it, and is never told of another."""

import asyncio
import contextvars
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import trio

from mcpsup import aio, open_supervisor, sync, testing
from tests.support.memory import Server, asking, together

user = contextvars.ContextVar("user", default="nobody")
USERS = ["ann", "bob", "cy"]


def config(modern, method="elicitation/create"):
    """Its tools ask after `sleep` seconds."""

    async def handler(process, request):
        await trio.sleep(request["params"]["arguments"].get("sleep", 0))
        return await asking(method)["tools/call"](process, request)

    return testing.config({"a": Server(modern=modern, on={"tools/call": handler})})


def answer(question):
    seen = [user.get(), question.target, question.arguments.get("who"), question.meta.get("who")]
    question.arguments.clear()
    return {"action": "accept", "content": {"seen": seen}}


def seen(result):
    told = result.content[0]["text"]
    return (json.loads(told.replace("'", '"').replace("None", "null")))["content"]["seen"]


def own(name):
    return [name, "a__write", name, name]


UNKNOWN = ["nobody", None, None, None]


def call(sup, name, arguments=(), **options):
    user.set(name)
    return sup.call_tool("a__write", dict(arguments, who=name), meta={"who": name}, **options)


async def as_user(sup, name, arguments=(), **options):
    return seen(await call(sup, name, arguments, **options))


@pytest.mark.parametrize("method", ["elicitation/create", "sampling/createMessage"])
async def test_a_callback_has_the_context_of_the_one_running_call(modern, method, autojump_clock):
    async with open_supervisor(config(modern, method), on_elicit=answer, on_sample=answer) as sup:
        assert [await as_user(sup, name) for name in USERS] == list(map(own, USERS))
        assert await as_user(sup, "dee", idempotency_key="k") == own("dee")


async def test_calls_side_by_side_are_told_apart_or_not_at_all(modern, autojump_clock):
    async def slowly(question):
        await trio.sleep(1)
        return answer(question)

    user.set("whoever opened it")
    async with open_supervisor(config(modern), on_elicit=slowly) as sup:
        results = await together(*(as_user(sup, name, {"sleep": 1}) for name in USERS))
    assert results == [own(name) if modern else UNKNOWN for name in USERS]


async def test_a_cancelled_calls_question_is_not_taken_for_the_next_users(autojump_clock):
    asked = []

    def note(question):
        asked.append(user.get())
        return answer(question)

    async with open_supervisor(config(modern=False), on_elicit=note) as sup:
        with trio.move_on_after(1):
            await call(sup, "ann", {"sleep": 2})
        await call(sup, "bob", {"sleep": 5})
    assert asked == ["nobody", "bob"]  # by then, the server has ended the first call


async def test_a_question_has_the_id_of_a_toolboxs_call_and_cannot_change_it(autojump_clock):
    asked, loaded = [], config(modern=True)

    def note(question):
        asked.append((user.get(), question.call))
        user.set("changed")
        return answer(question)

    async with open_supervisor(loaded, on_elicit=note) as sup:
        events = sup.events("debug")
        user.set("ann")
        assert (await sup.toolbox().run("a__write", {"who": "ann"})).ok
    [id] = [one.call async for one in events if type(one).__name__ == "CallStarted"]
    assert asked == [("ann", id)] and user.get() == "ann"
    rounds = loaded.servers["a"].in_memory.calls("write")
    assert [one["params"]["arguments"] for one in rounds] == [{"who": "ann"}] * 2


def test_asyncio_asks_on_the_loop_of_each_call(modern):
    loops = {}

    async def on_elicit(question):
        assert loops[user.get()] is asyncio.get_running_loop()
        return answer(question)

    async def opened():
        return await aio.open_supervisor(config(modern), on_elicit=on_elicit)

    async def use(name):
        loops[name] = asyncio.get_running_loop()
        return await as_user(sup, name)

    sup = asyncio.run(opened())
    try:
        assert [asyncio.run(use(name)) for name in USERS] == list(map(own, USERS))
    finally:
        asyncio.run(sup.close())


def test_asyncio_gives_no_context_to_a_question_of_several_calls():
    everyone = asyncio.Barrier(len(USERS))

    async def on_elicit(question):
        await everyone.wait()
        return answer(question)

    async def handler(process, request):
        while len(server.calls("write")) < len(USERS):
            await trio.sleep(0.001)
        return await asking("elicitation/create")["tools/call"](process, request)

    async def main():
        user.set("whoever opened it")
        async with aio.open_supervisor(testing.config({"a": server}), on_elicit=on_elicit) as sup:
            return await asyncio.gather(*(as_user(sup, name) for name in USERS))

    server = Server(on={"tools/call": handler})
    assert asyncio.run(main()) == [UNKNOWN] * len(USERS)


def test_each_threads_question_has_that_threads_context():
    with sync.open_supervisor(config(modern=True), on_elicit=answer) as sup:
        with ThreadPoolExecutor(3) as pool:
            results = list(pool.map(lambda name: seen(call(sup, name)), USERS * 5))
        assert results == list(map(own, USERS * 5))
