import pytest

from mcpsup import load_config


def entry(defaults=None, **settings):
    config = {"defaults": defaults, "mcpServers": {"a": {"command": "x", **settings}}}
    return load_config(config).servers["a"]


@pytest.mark.parametrize(
    ("written", "expanded"),
    [
        ("${SET}-${EMPTY}", "${not again}-"),
        ("${UNSET:-a b}${EMPTY:-c}${UNSET:-}", "a bc"),
        ("${UNSET:-${SET}}", "${not again}"),
        ("$${SET} $SET $$ ${1} ${f%.txt} ${", "${SET} $SET $$ ${1} ${f%.txt} ${"),
    ],
)
def test_variables_expand_once(monkeypatch, written, expanded):
    monkeypatch.setenv("SET", "${not again}")
    monkeypatch.setenv("EMPTY", "")
    server = entry(args=[written], env={"V": written}, timeout="${UNSET:-500ms}")
    assert (server.args, server.env, server.timeout) == ((expanded,), {"V": expanded}, 0.5)


def test_an_unset_variable_is_named_unless_its_server_is_disabled_or_does_not_use_it():
    problem = entry(env={"K": "${UNSET}"}).problem
    assert "${UNSET:-}" in problem.message and not problem.invalid
    assert entry(env={"K": "${UNSET}"}, disabled=True).problem is None
    assert entry({"cwd": "${UNSET}"}, cwd="own").problem is None


def test_defaults_lie_under_an_entry_whatever_the_spelling():
    defaults = {
        "request_timeout": 5,
        "env": {"A": 1, "B": 2},
        "restart": {"max_restarts": 9},
        "enabled": False,
    }
    server = entry(defaults, timeout="1m", env={"B": True}, restart="on_failure", disabled=False)
    assert (server.timeout, server.env) == (60, {"A": "1", "B": "true"})
    assert (server.restart.max_restarts, server.restart.policy) == (9, "on-failure")
    assert entry(defaults).disabled


@pytest.mark.parametrize(
    "settings",
    [
        {"command": ""},
        {"command": ["npx", "x"]},
        {"args": "-y x"},
        {"args": [{"hunter2": 1}]},
        {"args": ["hunter2\0"]},
        {"env": ["K=hunter2"]},
        {"env": {"A=B": "hunter2"}},
        {"timeout": 0},
        {"timeout": -1},
        {"timeout": True},
        {"timeout": float("nan")},
        {"maxQueue": 1.5},
        {"maxMessageSize": "big"},
        {"disabled": "perhaps"},
        {"restart": {"policy": "sometimes"}},
        {"health": 5},
        {"allowTools": {"read": True}},
        {"allowTools": ["a"], "allowedTools": ["b"]},
        {"url": "http://example.com:1"},
        {"url": "ftp://me:hunter2@host"},
        {"headers": {"X-Key": "hunter2\r\nHost: other"}},
        {"auth": "hunter2"},
        {"auth": {"flow": "password", "password": "hunter2"}},
        {"type": "http"},
    ],
    ids=str,
)
def test_an_invalid_entry_names_its_key_and_never_its_value(settings):
    problem = entry(**settings).problem
    assert problem.invalid and list(settings)[-1] in problem.message
    assert "hunter2" not in problem.message


def test_empty_and_null_count_as_absent():
    assert entry(url="", cwd="", env=None, type="stdio", autoApprove=[]) == entry()
    assert entry({"cwd": "shared"}, cwd="").cwd == "shared"


def test_an_unknown_key_is_warned_of_with_the_nearest_known_one():
    server = {"command": "x", "timeuot": 5, "health": {"intervall": 1}}
    first, second = load_config({"mcpServers": {"a": server}}).warnings
    assert first == 'mcpServers.a.timeuot: unknown key, ignored. Did you mean "timeout"?'
    assert second.endswith('Did you mean "interval"?')


def test_a_timeout_that_looks_like_milliseconds_is_honoured_and_warned_of():
    config = load_config({"mcpServers": {"a": {"command": "x", "timeout": 60000}}})
    assert config.servers["a"].max_timeout == 60000 and '"60000ms"' in config.warnings[0]


def test_a_config_does_not_show_its_secrets():
    assert "hunter2" not in repr(entry(env={"K": "hunter2"}, args=["hunter2"]))
