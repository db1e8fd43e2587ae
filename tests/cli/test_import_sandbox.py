"""`import` keeps a server's sandbox."""

import json

from mcpsup import discover_config


def test_vs_codes_sandbox_is_imported_and_its_server_stays_in_vs_code(bench, tmp_path):
    servers = {"held": {"command": "x", "sandboxEnabled": True}, "free": {"command": "y"}}
    rules = {"filesystem": {"allowWrite": ["out"]}}
    (file := tmp_path / ".vscode/mcp.json").parent.mkdir()
    file.write_text(json.dumps({"servers": servers, "sandbox": rules}))
    bench.env["HOME"] = str(tmp_path / "user")
    done = bench.run("import", str(file), "--install", "--yes")
    assert done.returncode == 0, done.stderr
    assert discover_config(tmp_path).servers["held"].sandbox.write == (str(tmp_path / "out"),)
    left = json.loads(file.read_text())
    assert left["servers"]["held"] == servers["held"] and left["sandbox"] == rules
    assert "free" not in left["servers"]
