"""One scripted session runs directly, through `wrap` and through `serve`, with default settings.

The transcripts must be equal but for what `rules.py` allows. `-k NAME` selects one server.
"""

import copy
import functools
import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import attrs
import pytest

from tests.interop.differential import compare, rules, sessions
from tests.interop.differential.client import LEGACY, MODERN

ROUTES = ("direct", "wrap", "serve")
ERAS = {"legacy": LEGACY, "modern": MODERN}
DOCS = Path(__file__).parents[3] / "docs" / "differences.md"

# Each step that gets no answer waits for it.
pytestmark = [pytest.mark.timeout(300), pytest.mark.usefixtures("bench")]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The sessions of one server in one era, by route. They run once, and side by side."""

    @functools.cache
    def run(server, era):
        folder = tmp_path_factory.mktemp(f"{server}-{era}")
        is_across_eras = era == "modern" and not sessions.SERVERS[server].speaks_modern

        def on(route):
            revision = LEGACY if is_across_eras and route == "direct" else ERAS[era]
            return sessions.run(server, revision, route, folder / route, is_across_eras)

        with ThreadPoolExecutor() as pool:
            return dict(zip(ROUTES, pool.map(on, ROUTES), strict=True))

    return run


@pytest.mark.parametrize("route", ROUTES[1:])
@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("server", sessions.SERVERS)
def test_the_session_is_the_same(run, server, era, route):
    direct, through = run(server, era)["direct"], run(server, era)[route]
    for step, record in direct.transcript.items():
        seen = json.dumps({**record, "received": None})
        is_sound = direct.shows[step] in seen and "never came" not in record
        assert is_sound, f'the script is wrong: "{step}" fails without mcpsup: {seen}'
    if differences := rules.differences(direct, through):
        folder = through.folder.parent
        pytest.fail(f"{differences}\nThe transcripts and logs are in {folder}", pytrace=False)


PLANTS = {
    "result": ("call count again", lambda step: step["result"]["structuredContent"].clear()),
    "type": ("call fail", lambda step: step["result"].update(isError=1)),
    "tool": ("tools/list", lambda step: step["result"]["tools"].pop()),
    "capability": ("handshake", lambda step: step["result"]["capabilities"].pop("tools")),
    "question": ("call ask", lambda step: step["questions"].pop()),
    "notification": ("call report", lambda step: step["notifications"].pop()),
    "order": ("call report", lambda step: step["notifications"].reverse()),
    "change": ("add a tool", lambda step: step["notifications"].clear()),
    "second-run": ("call count", lambda step: step["received"].append(step["received"][0])),
    "meta": ("call count", lambda step: step["received"][0]["params"]["_meta"].clear()),
    "success": ("unknown tool", lambda step: step.update(result={"content": []}, error={})),
}


@pytest.mark.parametrize("route", ROUTES[1:])
@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("plant", PLANTS)
def test_a_difference_planted_in_the_sdk_session_is_reported(run, plant, era, route):
    direct, through = run("sdk", era)["direct"], run("sdk", era)[route]
    step, spoil = PLANTS[plant]
    planted = attrs.evolve(through, transcript=copy.deepcopy(through.transcript))
    spoil(planted.transcript[step])
    before, after = (rules.differences(direct, one).split("\nIn ") for one in (through, planted))
    assert any(f'"{step}"' in paragraph for paragraph in set(after) - set(before))


def test_a_report_names_the_step_the_place_and_both_values():
    direct = {"list": {"tools": [{"name": "a"}, {"name": "b", "title": "B"}]}}
    through = {"list": {"tools": [{"name": "b", "title": "b"}]}}
    assert compare.describe(direct, through, "wrap").splitlines() == [
        'In "list": tools[a]',
        '    direct: {"name": "a"}',
        "    wrap:   (absent)",
        'In "list": tools[b].title',
        '    direct: "B"',
        '    wrap:   "b"',
    ]


def test_the_docs_list_each_rule_and_no_other():
    assert re.findall(r"^\| \*\*(.+?)\*\*", DOCS.read_text(), re.MULTILINE) == list(rules.RULES)
