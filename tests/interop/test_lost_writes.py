"""`chaos --verify` on `server-memory`. Its file says whether each verdict is true."""

import json
from pathlib import Path

import pytest

MEMORY = Path(__file__).with_name("node_modules") / ".bin/mcp-server-memory"
ENTITY = {"entities": [{"name": "{id}", "entityType": "test", "observations": []}]}


@pytest.mark.parametrize("settings", [{}, {"maxConcurrency": 1}], ids=str)
def test_it_loses_writes_that_overlap_and_no_others(bench, settings):
    file = bench.folder / "memory.jsonl"
    server = {"command": str(MEMORY), "env": {"MEMORY_FILE_PATH": str(file)}, **settings}
    done = bench.run(
        *("chaos", "-c", bench.write({"mcpServers": {"memory": server}}), "--json"),
        *("--call", "memory__create_entities", json.dumps(ENTITY)),
        *("--verify", "memory__read_graph", "{}", "--faults", "kill", "--duration", "3"),
    )
    report = json.loads(done.stdout)
    writes = report["servers"]["memory"]["writes"]
    stored = {json.loads(line)["name"] for line in file.read_text().splitlines()}
    assert len(stored) == writes["acknowledged"] - writes["lost"] + writes["uncertain_stored"]
    assert not stored & {one["marker"] for found in report["findings"] for one in found["writes"]}
    # Who wins a race is chance, so the verdict is held against the file, and no loss is required.
    assert done.returncode == bool(writes["lost"]) and not (settings and writes["lost"])
