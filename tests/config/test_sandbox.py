"""A sandbox is a rule: no typo, default, project or other host's file loosens it."""

import json

import pytest

from mcpsup import discover_config, load_config, storage
from mcpsup.config import trust_store
from mcpsup.config.model import Sandbox
from mcpsup.supervision import catalog_store, reload


def server(defaults=None, **settings):
    config = {"mcpServers": {"a": {"command": "x", **settings}}, "defaults": defaults}
    return load_config(config).servers["a"]


def save(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(data))
    return path


@pytest.mark.parametrize("given", [{"sandbox": True}, {"sandbox": {}}, {"sandboxEnabled": True}])
def test_by_default_it_allows_nothing(given):
    assert server(**given).sandbox.rules == Sandbox().rules
    assert server(given, sandboxEnabled=False).sandbox.rules == Sandbox().rules


@pytest.mark.parametrize(
    "given",
    [
        *({"sandbx": {}}, {"sandboxed": True}, {"sandbox.network": False}),
        *({"sandbox": {"reed": ["."]}}, {"sandbox": {"denyTools": ["wipe"]}}, {"sandbox": []}),
        *({"sandbox": "strict"}, {"sandbox": {"network": ["example.com"]}}),
        *({"sandbox": {"read": [""]}}, {"sandbox": {"denyRead": ["*.key"]}}),
        *({"sandbox": {"write": "${MCPSUP_UNSET}"}}, {"restart": {"sandbox": True}}),
        {"env": {"sandbox": {"network": False}}},
    ],
    ids=str,
)
def test_a_doubtful_one_fails_its_server_even_if_that_is_running(given):
    assert server(**given).problem.confines
    assert server(given).problem.confines


def test_an_entry_replaces_the_defaults_keys_and_denials_add_up():
    defaults = {"sandbox": {"read": "a", "network": True, "denyRead": "b"}}
    own = server(defaults, sandbox={"network": False, "denyRead": "c"})
    assert own.sandbox.rules == (("a",), (), False, ("b", "c"), ())
    assert not server(defaults, sandbox=False).sandbox


@pytest.mark.parametrize("place", ["entry", "defaults"])
@pytest.mark.parametrize(
    ("projects", "written"),
    [
        ({}, ["data"]),
        ({"sandbox": False}, ["data"]),
        ({"cwd": "/"}, ["data"]),
        ({"sandbox": {"write": ["/"], "network": True}}, ["data"]),
        ({"sandbox": {"write": ["data/part", "data/../other"]}}, ["data/part"]),
    ],
    ids=str,
)
def test_a_project_can_only_narrow_the_users(tmp_path, place, projects, written):
    rules, folder = {"sandbox": {"write": ["data"]}}, tmp_path.resolve() / "project"
    mine = {"mcpServers": {"a": {"command": "x", **rules}}}
    save(storage.config_folder() / "mcp.json", mine if place == "entry" else {"defaults": rules})
    path = save(folder / ".mcp.json", {"mcpServers": {"a": {"command": "y", **projects}}})
    trust_store.trust(path.parent)
    config = discover_config(folder)
    sandbox = reload.placed(config.servers["a"], folder, config, ()).sandbox
    is_moved = place == "defaults" and "cwd" in projects  # "data" is then another, not allowed
    assert sandbox.write == tuple(str(folder / one) for one in written if not is_moved)
    assert not sandbox.network


def test_a_server_added_at_run_time_takes_on_new_defaults(tmp_path):
    config = load_config({"mcpServers": {}, "defaults": {"sandbox": True}})
    for added, is_held in ((server(), True), (server(sandbox=False), False)):
        options = {"locks": (), "has_moved": False, "obstacle": lambda _: None}
        [applied] = reload.plan({}, config, {"a": added}, tmp_path, **options).apply
        assert bool(applied.sandbox) == is_held


def test_another_sandbox_is_another_launch_with_another_saved_catalog():
    forms = [server(sandbox=one) for one in (None, True, {"read": "."}, {"network": True})]
    assert len({catalog_store.file_of(one) for one in forms}) == len(forms)
    assert all(one.launch != forms[0].launch for one in forms[1:])


def vs_code(tmp_path, rules):
    servers = {"a": {"command": "x", "sandboxEnabled": True}, "free": {"command": "x"}}
    return load_config(save(tmp_path / ".vscode/mcp.json", {"servers": servers, "sandbox": rules}))


def test_vs_codes_sandbox_is_no_looser_here(tmp_path):
    files = {"allowWrite": ["${workspaceFolder}"], "denyRead": ["${workspaceFolder}/.env"]}
    config = vs_code(tmp_path, {"filesystem": files, "network": {"allowedDomains": ["a.example"]}})
    sandbox = reload.placed(config.servers["a"], tmp_path, config, ()).sandbox
    folder, hidden, kept = ((str(tmp_path / name),) for name in ("", ".env", ".vscode"))
    assert sandbox.rules == (folder, folder, False, hidden, kept)
    assert "has no network" in config.warnings[0] and not config.servers["free"].sandbox


@pytest.mark.parametrize(
    "rules", [{"filesystem": {"denyExecute": ["a"]}}, {"filesystem": {"denyRead": "a"}}, "strict"]
)
def test_a_rule_of_vs_codes_that_is_not_understood_fails_the_server(tmp_path, rules):
    assert vs_code(tmp_path, rules).servers["a"].problem.confines


def test_a_sandbox_may_use_the_env_files_variables(tmp_path):
    (file := tmp_path / ".env").write_text("FOLDER=data")
    assert server(envFile=str(file), sandbox={"read": "${FOLDER}"}).sandbox.read == ("data",)


def test_a_secrets_script_is_among_the_files_that_it_must_not_change(tmp_path):
    (script := tmp_path / "fetch.sh").touch()
    data = {"secrets": {"key": {"command": ["sh", "fetch.sh"]}}, "defaults": {"sandbox": True}}
    config = load_config(save(tmp_path / "c.json", data | {"mcpServers": {"a": {"command": "x"}}}))
    sandbox = reload.placed(config.servers["a"], tmp_path, config, ()).sandbox
    assert sandbox.own_files == (str(config.path), str(script.resolve()))


def test_vs_codes_protected_files_are_found_in_inner_folders_too(tmp_path):
    hooks = tmp_path / "libs/one/.git/hooks"
    for folder in (hooks, tmp_path / "node_modules/.idea", tmp_path / "a/b/c/.idea"):
        folder.mkdir(parents=True)
    config = vs_code(tmp_path, {"filesystem": {"allowWrite": ["${workspaceFolder}"]}})
    assert config.servers["a"].sandbox.deny_write == (str(tmp_path / ".vscode"), str(hooks))
