"""The calls in `afterStart` and `health.tool`."""

import pytest

from mcpsup import load_config
from mcpsup.protocol import codec
from mcpsup.transports.redaction import Redactor


def server(key, call):
    entry = {"afterStart": [call]} if key == "afterStart" else {"health": {"tool": call}}
    return load_config({"mcpServers": {"a": {"command": "any", **entry}}}).servers["a"]


for_both = pytest.mark.parametrize("key", ["afterStart", "health.tool"])


@for_both
def test_variables_expand_at_any_depth_and_are_secrets(key, monkeypatch):
    monkeypatch.setenv("WORD", 'se"same')
    arguments = {
        "as": [{"who": "ada:${WORD}", "n": 1, "x": "${optional:UNSET_HERE}"}],
        "p": "$${P}",
    }
    config = server(key, {"tool": "login", "arguments": arguments})
    [call] = config.after_start or [config.health.tool]
    assert call.arguments == {"as": [{"who": 'ada:se"same', "n": 1}], "p": "${P}"}
    assert Redactor(config, {})('no such word: se"same') == "no such word: [redacted]"


@for_both
def test_a_password_that_is_written_out_is_masked(key):
    config = server(key, {"tool": "login", "arguments": {"as": {"password": "hunter2"}}})
    assert Redactor(config, {})("got hunter2") == "got [redacted]"


def endless():
    arguments = {}
    arguments["again"] = arguments
    return arguments


@for_both
@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({"as": ["${UNSET_HERE}"]}, "UNSET_HERE is not set"),
        ({"as": object()}, "only what JSON can"),
        ({"as": float("nan")}, "only what JSON can"),
        ([], "must be an object"),
        (endless(), "levels deep"),
    ],
    ids=["unset", "object", "nan", "list", "endless"],
)
def test_bad_arguments_are_a_problem_of_that_entry(key, arguments, problem):
    assert problem in server(key, {"tool": "login", "arguments": arguments}).problem.message


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '{"mcpServers": {"a": {"command": "x", "afterStart": CALL}}}'),
        ("a.toml", '[mcpServers.a]\ncommand = "x"\nafterStart = CALL'),
    ],
)
def test_a_decimal_in_a_files_arguments_is_a_number(name, text, tmp_path):
    call = '{"tool": "zoom", "arguments": {"to": [1.50]}}'
    call = call.replace(":", " =") if name == "a.toml" else call
    (path := tmp_path / name).write_text(text.replace("CALL", call))
    [first] = load_config(path).servers["a"].after_start
    assert codec.encode(first.arguments) == b'{"to":[1.5]}'
