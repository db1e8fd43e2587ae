"""How often a search finds the right tool, on public sets of tools and queries.

    python -m tests.benchmarks.search_quality SET CHECKOUT

CHECKOUT is your own copy of the set's repository. docs/search.md has the results.
"""

import argparse
import csv
import json
import re
from pathlib import Path

from mcpsup.catalog import search


def livemcpbench(checkout):
    """A task that has as many steps as tools pairs them in order."""
    servers = _json(checkout / "tools/LiveMCPTool/tools.json")
    tools = [
        (server, tool)
        for one in servers
        for server, listed in one["tools"].items()
        for tool in listed["tools"]
    ]
    queries = []
    for task in _json(checkout / "annotated_data/all_annotations.json"):
        steps, used = (_numbered(task["Annotator Metadata"][key]) for key in ("Steps", "Tools"))
        if len(steps) == len(used):
            queries += zip(steps, used, strict=True)
    return tools, queries


def toole(checkout):
    """Every tenth query."""
    described = _json(checkout / "dataset/plugin_des.json")
    tools = [("", {"name": name, "description": text}) for name, text in described.items()]
    with (checkout / "dataset/data/all_clean_data.csv").open(encoding="utf-8", newline="") as file:
        return tools, [(row["Query"], row["Tool"]) for row in csv.DictReader(file)][::10]


def bfcl(checkout):
    """The functions of the questions that take one call are pooled, the first of each name."""
    data, tools, queries = checkout / "berkeley-function-call-leaderboard/bfcl_eval/data", {}, []
    for part in ("simple_python", "multiple", "live_simple", "live_multiple"):
        file = f"BFCL_v4_{part}.json"
        answers = _json_lines(data / "possible_answer" / file)
        for case, answer in zip(_json_lines(data / file), answers, strict=True):
            for one in case["function"]:
                tools.setdefault(one["name"], ("", {**one, "inputSchema": one["parameters"]}))
            queries.append((case["question"][0][-1]["content"], *answer["ground_truth"][0]))
    return list(tools.values()), queries


def score(tools, queries):
    """How many distinct queries name a listed tool, and its share of first and top five places."""
    names = {tool["name"] for _, tool in tools}
    index = search.Index((tool["name"], _wording(server, tool)) for server, tool in tools)
    found = [(index.search(one)[:5], name) for one, name in set(queries) if name in names]
    shares = [sum(name in best[:top] for best, name in found) / len(found) for top in (1, 5)]
    return len(found), *shares


def _wording(server, tool):
    listed = {key: value for key, value in tool.items() if value is not None}
    return search.wording(f"{server}__{tool['name']}" if server else tool["name"], server, listed)


def _numbered(text):
    return [re.sub(r"^\s*\d+\.", "", line).strip() for line in text.splitlines() if line.strip()]


def _json(path):
    return json.loads(path.read_bytes())


def _json_lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def main():
    sets = {one.__name__: one for one in (livemcpbench, toole, bfcl)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("set", choices=sets)
    parser.add_argument("checkout", type=Path)
    given = parser.parse_args()
    try:
        tools, queries = sets[given.set](given.checkout)
    except FileNotFoundError as error:
        parser.error(f"{error.filename} is missing. Give the root of the set's repository.")
    count, first, five = score(tools, queries)
    print(f"{len(tools)} tools, {count} queries: first {first:.1%}, among five {five:.1%}")


if __name__ == "__main__":
    main()
