"""`mcpsup secret`, and the other commands with secrets. tests/contain has a real keyring."""

import json
import os
from pathlib import Path

import pytest

from tests.support.vault import VALUE, Vault, on_disk

KEY = "${secret:key}"


@pytest.fixture
def keyring(bench):
    file = bench.folder / "vault"
    path = [str(Path(__file__).parents[1] / "support"), bench.env.get("PYTHONPATH")]
    bench.env["PYTHONPATH"] = os.pathsep.join(filter(None, path))
    bench.env |= {"PYTHON_KEYRING_BACKEND": "file_keyring.FileKeyring", "KEYRING_FILE": str(file)}
    return lambda: json.loads(file.read_text())


def test_a_stored_secret_reaches_its_server(bench, keyring):
    secrets = {"secrets": {"key": {"keyring": {"service": "acme", "username": "me"}}}}
    path = bench.write(
        bench.config(afterStart={"tool": "write", "arguments": {"key": KEY}}) | secrets
    )
    assert bench.run("secret", "set", "key", "-c", path, input=f"{VALUE}\n").returncode == 0
    assert keyring() == {"acme me": VALUE}
    assert bench.run("check", "-c", path).returncode == 0
    assert bench.calls("write") == [{"key": VALUE}] and not on_disk(bench.folder)


@pytest.mark.parametrize(
    ("words", "input"), [(["key", VALUE], "x"), (["key", f"--{VALUE}"], "x"), (["key"], "\n")]
)
def test_an_argument_or_an_empty_input_is_not_stored(bench, keyring, words, input):
    done = bench.run("secret", "set", *words, input=input)
    assert done.returncode == 2 and VALUE not in done.stderr
    assert not (bench.folder / "vault").exists()


def test_a_missing_package_is_named(bench, keyring):
    (bench.folder / "keyring.py").write_text("raise ImportError")
    bench.env["PYTHONPATH"] = os.pathsep.join([str(bench.folder), bench.env["PYTHONPATH"]])
    done = bench.run("secret", "set", "key", input=VALUE)
    assert done.returncode == 1 and "keyring package" in done.stderr


def test_a_projects_command_runs_only_once_it_was_shown_and_trusted(bench):
    vault = Vault(bench.folder)
    bench.write(bench.config(env={"A": KEY}) | vault.secrets, ".mcp.json")
    assert bench.run("check").returncode == 1 and not vault.runs
    assert "print(value)" in bench.run("trust", "--yes").stdout and not vault.runs
    assert bench.run("check").returncode == 0 and vault.runs


def test_add_tries_a_server_with_its_secret_and_saves_the_reference(bench):
    path = bench.write({"mcpServers": {}} | (vault := Vault(bench.folder)).secrets)
    done = bench.run("add", "a", "-c", path, "-e", f"A={KEY}", "--", *bench.command())
    assert done.returncode == 0 and len(vault.runs) == 1
    assert json.loads(Path(path).read_text())["mcpServers"]["a"]["env"] == {"A": KEY}


def test_import_leaves_an_entry_beside_its_secrets(bench):
    vault, config = Vault(bench.folder), bench.config(env={"A": KEY})
    config["mcpServers"]["b"] = bench.entry("b")
    done = bench.run("import", bench.write(config | vault.secrets, ".mcp.json"), "-o", "new.json")
    assert "a uses ${secret:key}" in done.stdout + done.stderr and not vault.runs
    assert list(json.loads((bench.folder / "new.json").read_text())["mcpServers"]) == ["b"]
