"""The examples of docs/frameworks.md, as they are printed there."""

import json
import re
import signal
from pathlib import Path

import pytest

from tests.interop.frameworks.scripted_model import ANSWER
from tests.interop.frameworks.shop_server import PNG
from tests.support.processes import alive, send, wait_for

PAGE = (Path(__file__).parents[3] / "docs/frameworks.md").read_text()
EXAMPLES = {
    section.partition("\n")[0]: re.search(r"```python\n(.*?)```", section, re.DOTALL)[1]
    for section in PAGE.split("\n## ")
    if "asyncio.run" in section
}


@pytest.mark.parametrize(
    "example", ["Pydantic AI", "LangChain", "LangGraph", "OpenAI Agents SDK", "Google ADK"]
)
def test_the_model_gets_every_kind_of_result(example, model, shop, bench, monkeypatch, capsys):
    def kill():
        send(pid := bench.journal()[-1]["pid"], signal.SIGKILL)
        wait_for(lambda: not alive(pid))
        return "a__pid"

    model.script = ["a__pid", kill, "a__picture", *["a__fail"] * 2, "a__stock"]
    model.script += ["a__grow", "a__grown", "a__crash"]
    bench.write({"mcpServers": {"a": shop}})
    monkeypatch.chdir(bench.folder)
    exec(EXAMPLES[example], {})

    assert capsys.readouterr().out.endswith(f"{ANSWER}\n")
    old, new, picture, _, error, stock, _, grown, crash = model.results()
    pids = [re.search(r"pid (\d+)", one)[1] for one in (old, new)]
    assert pids[0] != pids[1] and "restarted" in new and "restarted" not in old + picture
    assert "A dot" in picture and PNG in picture
    assert re.search(r'"type": "input_image"|"inline_?[dD]ata"', picture)
    assert "Error: Out of tea" in error and re.search(r'tea\\*": ?7', stock)
    assert "a__grown" not in model.offered(6) and "a__grown" in model.offered(7)
    assert "grown ran" in grown and "may have run" in crash and len(bench.calls("crash")) == 1
    assert json.dumps(model.requests[0]).count("Count before you order.") == 1
    assert not any(alive(one["pid"]) for one in bench.journal())
