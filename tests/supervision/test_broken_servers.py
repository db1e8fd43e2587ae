"""`health.tool` and `restart.onError`: a server that answers, but can no longer do its work."""

import pytest
import trio

from mcpsup import CallEnded, LogMessage, ServerEnded, ServerError, ServerHung, load_config
from tests.support import memory
from tests.support.memory import outcome, supervise, text, together, tool

CLOSED = "Error: the browser has been closed"
ON_ERROR = {"onError": ["*has been closed*"]}
PROBED = {"tool": "look"}


def failed(*texts):
    return {"content": [{"type": "text", "text": one} for one in texts], "isError": True}


async def closed(process, request):
    return failed(CLOSED)


class Server(memory.Server):
    """`spoil` gives its current process another way to answer every call. `look` is its probe."""

    def __init__(self, **settings):
        tools = [tool("look"), tool("write")]
        super().__init__(tools=tools, on={"tools/call": self._handle}, **settings)
        self.spoilt, self.tool_handlers = {}, {}

    def spoil(self, handler=closed):
        self.spoilt[self.process.number] = handler

    def ran_on(self, name):
        return [call["pid"] for call in self.calls(name)]

    async def _handle(self, process, request):
        handler = self.tool_handlers.get(request["params"]["name"], type(process).usual)
        return await self.spoilt.get(process.number, handler)(process, request)


# restart.onError


@pytest.mark.parametrize(
    "handler",
    [
        closed,
        memory.refuse(-32603, CLOSED),
        memory.answer(failed(f"### Error\n{CLOSED}\nCall log:\n  - waiting")),
        memory.answer(failed("one block", CLOSED)),
        memory.answer(failed(f"{'has been ' * 20_000}{CLOSED}")),
    ],
)
async def test_a_named_error_reaches_its_caller_and_restarts_the_server(
    handler, modern, autojump_clock
):
    server = Server(modern=modern, restart=ON_ERROR)
    async with supervise(server) as sup:
        server.spoil(handler)
        error = await outcome(sup.call_tool("a__write"))
        assert CLOSED in (error.message if isinstance(error, ServerError) else error.text)
        assert not (await sup.call_tool("a__write")).is_error
        status = sup.status()["a"]
    assert server.ran_on("write") == [1, 2] and status.restarts == 1
    assert '"write" matches "*has been closed*"' in status.last_failure.cause
    assert status.last_failure.remedy and "browser" not in str(status.last_failure)


@pytest.mark.parametrize(
    "handler",
    [
        memory.answer(text(CLOSED)),
        memory.answer(failed("no such element")),
        memory.answer({"content": [{"type": "image", "data": "", "mimeType": ""}], "isError": 1}),
        memory.refuse(-32603, "no such element"),
        memory.refuse(-32602, f"invalid argument: {CLOSED}"),
    ],
)
async def test_results_and_callers_mistakes_restart_nothing(handler, autojump_clock):
    server = Server(restart=ON_ERROR, health=PROBED)
    server.tool_handlers["write"] = handler
    async with supervise(server) as sup:
        await together(*(sup.call_tool("a__write") for _ in range(20)), apart=5)
    assert server.ran_on("write") == [1] * 20


async def test_plain_text_is_found_anywhere_in_an_error(autojump_clock):
    async with supervise(server := Server(restart={"onError": "has been closed"})) as sup:
        server.spoil(closed)
        await sup.call_tool("a__write")
        assert not (await sup.call_tool("a__write")).is_error


async def test_a_pattern_with_many_stars_does_not_backtrack(autojump_clock):
    server = Server(restart={"onError": ["*a*a*a*a*a*a*a*a*b"]})
    async with supervise(server) as sup:
        server.spoil(memory.answer(failed("a" * 200_000)))
        await sup.call_tool("a__write")
        assert sup.status()["a"].state == "ready"


async def test_running_calls_finish_and_waiting_ones_get_the_new_process(autojump_clock):
    async def slowly_closed(process, request):
        await trio.sleep(1)
        return failed(CLOSED)

    server = Server(restart=ON_ERROR, maxConcurrency=2)
    server.tool_handlers["look"] = slowly_closed
    async with supervise(server) as sup:
        slow, _, waiting = await together(
            sup.call_tool("a__write", {"sleep": 50}),
            sup.call_tool("a__look"),
            sup.call_tool("a__write"),
        )
    assert not slow.is_error and not waiting.is_error
    assert server.ran_on("write") == [1, 2] and server.start_times == [0, pytest.approx(50)]


async def test_named_errors_back_off_and_then_give_up(autojump_clock):
    server = Server(restart={**ON_ERROR, "maxRestarts": 3, "backoff": 1})
    server.tool_handlers["write"] = closed
    async with supervise(server) as sup:
        outcomes = [await outcome(sup.call_tool("a__write")) for _ in range(10)]
        assert sup.status()["a"].state == "failed"
    assert server.ran_on("write") == [1, 2, 3, 4] and server.start_times[-1] >= 3
    assert outcomes[-1].kind == "unavailable" and "restart.onError" in str(outcomes[-1])


async def test_under_the_policy_never_a_broken_server_fails_once_its_calls_end(autojump_clock):
    server = Server(restart={**ON_ERROR, "policy": "never"})
    server.tool_handlers["look"] = closed
    async with supervise(server) as sup:
        slow, _, later = await together(
            sup.call_tool("a__write", {"sleep": 5}),
            sup.call_tool("a__look"),
            sup.call_tool("a__write"),
            apart=1,
        )
        await trio.sleep(1000)
        assert not slow.is_error and later.kind == "unavailable"
        assert sup.status()["a"].state == "failed" and not server.alive
        await sup.start("a")
        assert server.alive == [2]


async def test_a_server_that_breaks_as_it_is_removed_leaves_no_call_waiting(autojump_clock):
    async def slowly_closed(process, request):
        await trio.sleep(1)
        return failed(CLOSED)

    server = Server(restart=ON_ERROR, maxConcurrency=1)
    async with supervise(server) as sup:
        server.spoil(slowly_closed)
        calls = [sup.call_tool("a__write") for _ in range(2)]
        _, waiting, _ = await together(*calls, sup.rewrite({}), apart=0.1)
        assert waiting.kind == "unavailable" and trio.current_time() < 2


@pytest.mark.parametrize("pattern", ["", "*[closed*", ".*closed.*", "*[Errno 32]*", "*[9-0]*"])
def test_a_pattern_that_cannot_mean_what_it_says_is_refused(pattern):
    entry = {"command": "x", "restart": {"onError": [pattern]}}
    problem = load_config({"mcpServers": {"a": entry}}).servers["a"].problem
    assert problem.invalid and "onError" in problem.message and pattern in problem.message


@pytest.mark.parametrize("pattern", ["*[[]Errno 32]*", "*[Cc]losed*", "HTTP 5[0-9a-fA-F]?", "[]]"])
def test_sets_of_characters_are_taken(pattern):
    entry = {"command": "x", "restart": {"onError": pattern}}
    assert load_config({"mcpServers": {"a": entry}}).servers["a"].restart.on_error == (pattern,)


# health.tool


@pytest.mark.parametrize(
    ("handler", "evidence", "verdict"),
    [
        (closed, CLOSED, 40),
        (memory.refuse(-32000, CLOSED), CLOSED, 40),
        (memory.ignore, "10 s", 50),
    ],
)
@pytest.mark.parametrize("has_traffic", [False, True])
async def test_the_health_tool_finds_a_broken_server_whatever_else_it_answers(
    handler, evidence, verdict, has_traffic, modern, autojump_clock
):
    async def only_the_probe(process, request):
        is_probe = request["params"]["name"] == "look"
        return await (handler if is_probe else closed)(process, request)

    server = Server(modern=modern, health=PROBED)
    async with supervise(server) as sup:
        await trio.sleep(20)
        server.spoil(only_the_probe)
        for _ in range(100):
            await trio.sleep(0.7)
            await sup.call_tool("a__write") if has_traffic else None
        failure = sup.status()["a"].last_failure
    assert server.start_times == [0, pytest.approx(verdict, abs=1)]
    assert '"look" missed 2 probes' in failure.cause and evidence in failure.cause
    assert "health.tool" in failure.remedy


async def test_one_miss_is_forgiven(autojump_clock):
    async def every_other(process, request):
        return failed(CLOSED) if len(server.calls("look")) % 2 else text("well")

    server = Server(health=PROBED)
    server.tool_handlers["look"] = every_other
    async with supervise(server):
        await trio.sleep(200)
    assert len(server.calls("look")) > 10 and len(server.processes) == 1


async def test_a_probe_whose_error_is_named_needs_no_second(autojump_clock):
    server = Server(health=PROBED, restart=ON_ERROR)
    async with supervise(server):
        server.spoil()
        await trio.sleep(100)
    assert server.start_times == [0, 15]


async def test_a_tool_that_never_passes_gives_up_however_slowly_it_fails(autojump_clock):
    server = Server(health=PROBED, restart={"cooldown": 10_000})
    server.tool_handlers["look"] = closed
    async with supervise(server) as sup:
        await trio.sleep(1000)
        assert sup.status()["a"].state == "failed"
    assert len(server.processes) == 6


async def test_the_arguments_of_a_probe_are_sent_and_never_shown(autojump_clock):
    async def echo(process, request):
        return failed(f"bad login: {request['params']['arguments']}")

    server = Server(health={**PROBED, "tool": {"tool": "look", "arguments": {"as": ["hunter22"]}}})
    async with supervise(server) as sup:
        server.spoil(echo)
        await trio.sleep(30)
    [ended] = sup.seen(ServerEnded)
    assert "bad login: {'as'" in ended.failure.cause and "hunter22" not in repr(ended)


@pytest.mark.parametrize("apart", [0.1, 15.01, 70])
async def test_a_busy_server_is_spared_by_the_health_tool(apart, autojump_clock):
    async def takes_a_moment(process, request):
        await trio.sleep(1)
        return text("well")

    server = Server(health={**PROBED, "failures": 1})
    server.tool_handlers["look"] = takes_a_moment
    async with supervise(server) as sup:
        await trio.sleep(15.5 if apart == 70 else 0)  # so that a call overtakes the probe
        await together(*(sup.call_tool("a__write", {"block": 60}) for _ in range(5)), apart=apart)
        await trio.sleep(100)
    assert server.ran_on("write") == [1] * 5 and len(server.processes) == 1


async def test_overlapping_calls_do_not_excuse_a_stuck_probe_for_ever(autojump_clock):
    server = Server(health=PROBED)
    server.tool_handlers["look"] = memory.ignore
    async with supervise(server) as sup:
        calls = (sup.call_tool("a__write", {"sleep": 20}) for _ in range(40))
        assert not any(one.is_error for one in await together(*calls, apart=5))
    assert len(server.processes) == 2


async def test_a_frozen_server_with_a_health_tool_is_still_found_hung(autojump_clock):
    server = Server(health={**PROBED, "failures": 1})
    async with supervise(server) as sup:
        server.process.frozen = True
        await trio.sleep(100)
    assert server.start_times == [0, 35] and sup.seen(ServerHung)


async def test_a_probe_takes_its_turn_within_max_concurrency(autojump_clock):
    async def alone(process, request):
        running.append(request["id"])
        await trio.sleep(2)
        peaks.append(len(running))
        running.remove(request["id"])
        return text("done")

    server, running, peaks = Server(health=PROBED, maxConcurrency=1), [], []
    async with supervise(server) as sup:
        server.spoil(alone)
        await together(*(sup.call_tool("a__write") for _ in range(30)))
    assert max(peaks) == 1 and len(server.calls("look")) >= 3


async def test_a_probe_is_no_call_and_keeps_no_server_awake(autojump_clock):
    server = Server(health=PROBED, idleStop=40)
    async with supervise(server) as sup:
        await trio.sleep(40.1)
        status = sup.status()["a"]
        await trio.sleep(100)
    assert (status.state, status.calls) == ("idle", 0) and not sup.seen(CallEnded)
    assert server.ran_on("look") == [1, 1]


@pytest.mark.parametrize("beside_a_call", [False, True])
async def test_the_question_of_a_probe_reaches_no_client(beside_a_call, modern, autojump_clock):
    server, asked = Server(modern=modern, health=PROBED), []
    server.tool_handlers["look"] = memory.asking("elicitation/create")["tools/call"]
    async with supervise(server, on_elicit=asked.append) as sup:
        await trio.sleep(16)
        await sup.call_tool("a__write", {"sleep": 20 if beside_a_call else 0})
        await trio.sleep_until(39)
        assert "nobody to ask" in sup.status()["a"].last_failure.cause
    assert not asked


async def test_the_question_of_a_call_beside_a_probe_reaches_its_client(autojump_clock):
    async def slow(process, request):
        await trio.sleep(2)
        return text("well")

    server = Server(health=PROBED)
    server.tool_handlers = {
        "look": slow,
        "write": memory.asking("elicitation/create")["tools/call"],
    }
    async with supervise(server, on_elicit=lambda question: {"action": "decline"}) as sup:
        await trio.sleep(16)
        assert "decline" in (await sup.call_tool("a__write")).text


async def test_the_logs_of_a_probe_reach_no_client(autojump_clock):
    async def logging(process, request):
        params = {"level": "error", "data": request["params"]["name"]}
        process.write(method="notifications/message", params=params)
        return await process.usual(request)

    server = Server(health=PROBED)
    server.capabilities["logging"] = {}
    async with supervise(server) as sup:
        server.spoil(logging)
        await sup.set_log_level("debug")
        await sup.call_tool("a__write", {"sleep": 20})
        await trio.sleep(20)
    assert len(server.calls("look")) == 2
    assert [event.data for event in sup.seen(LogMessage)] == ["write"]


async def test_a_reload_starts_and_ends_the_probing(autojump_clock):
    server = Server()
    async with supervise(server) as sup:
        await sup.rewrite({"a": {"health": PROBED}})
        await trio.sleep(31)
        await sup.rewrite({"a": {}})
        await trio.sleep(100)
    assert server.ran_on("look") == [1, 1]
