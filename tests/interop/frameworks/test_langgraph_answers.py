"""In a LangGraph node, a call runs only on the answer that was given for it."""

import asyncio
import threading

import pytest
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, RetryPolicy, Send, interrupt

from mcpsup import adapters, aio, testing

THREAD = {"configurable": {"thread_id": "1"}}


def ask(tool, arguments):
    return interrupt(arguments["item"])


def orders(*items):
    """A model's message that orders each item, with the tool of that name."""
    calls = [{"id": one, "name": f"a__{one}", "args": {"item": one}} for one in items]
    return {"messages": AIMessage("", tool_calls=calls, id="orders")}


def asked(state):
    return [one.value for one in state.get("__interrupt__", ())]


def graph_of(node, saver, **options):
    graph = StateGraph(MessagesState).add_node("tools", node, **options)
    return graph.add_edge(START, "tools").compile(saver)


class Shop:
    def __init__(self):
        self.server = testing.Server()
        self.server.tools = [
            {"name": one, "inputSchema": {"type": "object"}} for one in ("tea", "gin", "rum")
        ]
        self.saver = InMemorySaver()

    def play(self, scene, approve=ask):
        async def main():
            async with aio.open_supervisor(testing.config({"a": self.server})) as sup:
                made = adapters.langchain.tools(sup.toolbox(approve=approve))
                return await scene({one.name.removeprefix("a__"): one for one in made})

        return asyncio.run(main())

    def graph(self, *tools):
        return graph_of(ToolNode(tools), self.saver)

    def sold(self):
        return [name for name in ("tea", "gin", "rum") for _ in self.server.calls(name)]


@pytest.fixture
def store():
    return Shop()


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("is_nested", [False, True])
def test_the_answers_for_a_tool_that_has_gone_approve_no_other(store, durability, is_nested):
    async def run(given, *tools):
        graph = store.graph(*tools)
        if is_nested:
            graph = graph_of(graph_of(ToolNode(tools), None), store.saver)
        return asked(await graph.ainvoke(given, THREAD, durability=durability))

    async def scene(tools):
        tea, gin, rum = tools.values()
        assert await run(orders("tea", "gin", "rum"), tea, gin, rum) == ["tea"]
        assert await run(Command(resume=True), gin, rum) == ["gin"]
        assert await run(Command(resume=False), gin, rum) == ["rum"]
        assert await run(None, gin, rum) == ["rum"]
        assert store.sold() == []
        assert await run(Command(resume=True), rum) == []

    store.play(scene)
    assert store.sold() == ["rum"]


def test_threads_that_start_in_another_order_keep_their_answers(store):
    async def scene(tools):
        def wrap(request, execute):
            if request.tool_call["id"] == "tea":
                assert gin_is_over.wait(10)
                return execute(request)
            try:
                return execute(request)
            finally:
                gin_is_over.set()

        graph = graph_of(ToolNode(list(tools.values()), wrap_tool_call=wrap), store.saver)
        given = orders("tea", "gin")
        for question, answer in (("tea", True), ("gin", False)):
            gin_is_over = threading.Event()
            assert asked(await asyncio.to_thread(graph.invoke, given, THREAD)) == [question]
            given = Command(resume=answer)
        assert not asked(await asyncio.to_thread(graph.invoke, given, THREAD))

    store.play(scene)
    assert store.sold() == ["tea"]


def test_going_on_without_an_answer_does_not_repeat_the_last_one(store):
    async def scene(tools):
        graph = store.graph(*tools.values())
        await graph.ainvoke(orders("tea", "gin"), THREAD)
        await graph.ainvoke(Command(resume=True), THREAD)
        return asked(await graph.ainvoke(None, THREAD))

    assert store.play(scene) == ["gin"] and "gin" not in store.sold()


def test_an_answer_by_id_approves_one_call_and_the_plain_one_before_it_no_more(store):
    async def scene(tools):
        graph = store.graph(*tools.values())
        await graph.ainvoke(orders("tea", "gin", "rum"), THREAD)
        [question] = (await graph.ainvoke(Command(resume=True), THREAD))["__interrupt__"]
        state = await graph.ainvoke(Command(resume={question.id: False}), THREAD)
        assert asked(state) == ["rum"]
        await graph.ainvoke(Command(resume=False), THREAD)

    store.play(scene)
    assert store.sold() == ["tea"]


def test_a_call_that_was_edited_after_its_question_asks_again(store):
    async def scene(tools):
        graph, edited = store.graph(*tools.values()), orders("tea")
        edited["messages"].tool_calls[0]["args"]["item"] = "all the tea"
        await graph.ainvoke(orders("tea"), THREAD)
        return asked(await graph.ainvoke(Command(resume=True, update=edited), THREAD))

    assert store.play(scene) == ["all the tea"] and store.sold() == []


def test_answers_do_not_cross_between_approve_and_a_tool_of_the_host(store):
    given = []

    @tool
    async def a__own(item: str):
        """Asks after the others have."""
        await asyncio.sleep(0.05)
        given.append(interrupt(item))

    async def scene(tools):
        message = orders("own", "tea")
        assert asked(await store.graph(a__own).ainvoke(message, THREAD)) == ["own"]
        graph = store.graph(a__own, tools["tea"])
        state = await store.graph(tools["tea"]).ainvoke(Command(resume=True), THREAD)
        assert asked(state) == ["tea"] and store.sold() == []
        assert asked(await graph.ainvoke(Command(resume=True), THREAD)) == ["own"]
        assert not asked(await graph.ainvoke(Command(resume="mine"), THREAD))

    store.play(scene)
    assert store.sold() == ["tea"] and given == ["mine"]


def test_equal_calls_without_an_id_each_ask_and_a_retry_does_not(store):
    async def scene(tools):
        failures = [ConnectionError()]

        async def node(state):
            for _ in range(2):
                await tools["tea"].ainvoke({"item": "tea"})
            if failures:
                raise failures.pop()

        graph = graph_of(node, store.saver, retry_policy=RetryPolicy(0, jitter=False))
        await graph.ainvoke(orders(), THREAD)
        return [asked(await graph.ainvoke(Command(resume=False), THREAD)) for _ in range(2)]

    assert store.play(scene) == [["tea"], []] and store.sold() == []


def test_answers_outlive_the_supervisor_and_one_call_may_ask_twice(store):
    def approve(tool, arguments):
        return interrupt(arguments["item"]) == "yes" and interrupt("sure?")

    def step(given):
        return asked(
            store.play(lambda tools: store.graph(*tools.values()).ainvoke(given, THREAD), approve)
        )

    steps = [orders("tea", "gin"), *(Command(resume=one) for one in ("no", "yes", True))]
    assert [step(one) for one in steps] == [["tea"], ["gin"], ["sure?"], []]
    assert store.sold() == ["gin"]


def test_tasks_of_the_functional_api_get_their_answers(store):
    async def scene(tools):
        @task
        async def order(item):
            return await tools[item].ainvoke({"item": item})

        @task
        async def order_within(item):
            return await order(item)

        @entrypoint(checkpointer=store.saver)
        async def shopping(_):
            return {"said": [await order("tea"), await order_within("gin")]}

        steps = ["go", Command(resume=False), None, Command(resume=True)]
        return [asked(await shopping.ainvoke(one, THREAD)) for one in steps]

    assert store.play(scene) == [["tea"], ["gin"], ["gin"], []] and store.sold() == ["gin"]


def test_parallel_tasks_are_answered_together_by_id(store):
    def each_call(state):
        return [Send("tools", [one]) for one in state["messages"][-1].tool_calls]

    async def scene(tools):
        graph = StateGraph(MessagesState).add_node("tools", ToolNode(list(tools.values())))
        graph = graph.add_conditional_edges(START, each_call).compile(store.saver)
        questions = (await graph.ainvoke(orders("tea", "rum"), THREAD))["__interrupt__"]
        answers = {one.id: one.value == "rum" for one in questions}
        return asked(await graph.ainvoke(Command(resume=answers), THREAD))

    assert store.play(scene) == [] and store.sold() == ["rum"]
