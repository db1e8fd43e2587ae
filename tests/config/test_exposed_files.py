"""A file that was replaced within a sandbox's reach is not used until the user accepts it."""

import json
from pathlib import Path

import pytest

from mcpsup import ConfigError, load_config, storage
from mcpsup.config import exposed_files

SAMPLE = Path(__file__).parents[1] / "surface/version-1/exposed.json"


def save(path, text="{}"):
    (new := path.with_name("saved")).write_text(text)
    return new.replace(path)


def test_the_doubt_outlasts_the_sandbox_and_further_saves(tmp_path):
    entry = {"command": "x", "envFile": str(env := save(tmp_path / ".env", "A=1"))}
    with exposed_files.recorded([(env, env)]):
        assert load_config({"mcpServers": {"a": entry}}).servers
        save(env, "A=2")
    save(env, "A=3")
    with pytest.raises(ConfigError, match="may have changed it"):
        load_config({"mcpServers": {"a": entry}})
    exposed_files.accept(env)
    assert load_config({"mcpServers": {"a": entry}}).servers["a"].env == {"A": "3"}


def test_a_stored_record_opens(tmp_path):
    path = str(save(tmp_path / "mcp.json"))
    fields = json.loads(SAMPLE.read_text()) | {"path": path, "mount": path}
    storage.write(exposed_files.folder() / "ended/0.json", fields.pop("version"), fields)
    with pytest.raises(ConfigError, match="may have changed it"):
        load_config(path)
