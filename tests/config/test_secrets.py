"""Reading `secrets` and their references, which never fetches one."""

import json

import pytest

from mcpsup import discover_config, load_config, trust
from mcpsup.config import secret_places
from mcpsup.config.discovery import user_file
from mcpsup.config.load import load_entry
from mcpsup.daemon.sharing import Dependencies, Origin

KEY, SECRETS = "${secret:key}", {"key": {"command": ["no-such-program"]}}


def server(entry, secrets=SECRETS, **top):
    entry = entry if "url" in entry else {"command": "any", **entry}
    return load_config({"secrets": secrets, "mcpServers": {"a": entry}, **top}).servers["a"]


def filled(config, value="made-up"):
    return secret_places.filled(config, {one.id: value for one in config.secrets})


@pytest.mark.parametrize(
    "entry",
    [
        {"command": KEY},
        {"cwd": KEY},
        {"envFile": KEY},
        {"prefix": KEY},
        {"denyTools": [KEY]},
        {"timeout": KEY},
        {"afterStart": [{"tool": KEY}]},
        {"health": {"tool": KEY}},
        {"toolOverrides": {"echo": {"description": KEY}}},
    ],
    ids=str,
)
def test_a_secret_in_another_place_is_refused(entry):
    problem = server(entry).problem
    assert problem.invalid and "a secret can be used only in" in problem.message


@pytest.mark.parametrize(
    ("secrets", "words"),
    [
        ({}, 'there is no secret "key". Define it'),
        ({"keys": {"keyring": "x"}}, 'Did you mean "keys"'),
        ({"key": "made-up"}, "The value itself does not go here"),
        ({"key": {"value": "made-up"}}, 'not the key "value"'),
        ({"key": {"keyring": "x", "command": ["x"]}}, "but not both"),
        ({"key": {"command": "op read made-up"}}, "takes a list"),
        ({"key": {"command": []}}, "takes a list"),
        ({"key": {"keyring": {"usr": "x"}}}, "takes a name"),
        ({"key": {"keyring": {"user": "x", "account": "y"}}}, "takes a name"),
        ({"key": {"keyring": "acme/"}}, "takes a name"),
        ({"key": {"keyring": ""}}, "takes a name"),
        ({"key": {"command": ["x", KEY]}}, "can be used only in"),
        ({"key": {"command": ["x", "${NO_SUCH_VARIABLE}"]}}, "is not set"),
    ],
)
def test_a_bad_definition_fails_only_the_servers_that_use_it(secrets, words):
    message = server({"env": {"A": KEY}}, secrets).problem.message
    assert words in message and "made-up" not in message
    assert server({}, secrets).problem is None


@pytest.mark.parametrize("written", ["${secrets:key}", "${secret.key}", "${{ secrets.key }}"])
def test_a_misspelt_reference_to_a_secret_is_not_passed_on_as_the_key(written):
    assert f"write {KEY}" in server({"env": {"A": f"Bearer {written}"}}).problem.message
    assert server({"env": {"A": f"${written}"}}).env["A"] == written
    assert server({"env": {"A": written}}, {"other": {"keyring": True}}).env["A"] == written


@pytest.mark.parametrize(
    ("written", "entry"),
    [
        ("other", ("mcpsup", "other")),
        (True, ("mcpsup", "key")),
        ({"service": "acme", "username": "me"}, ("acme", "me")),
        ({"service": "acme", "account": "me"}, ("acme", "me")),
        ({"service": "acme"}, ("acme", "key")),
        (["acme", "me"], ("acme", "me")),
        ("https://acme.example/me", ("https://acme.example", "me")),
    ],
)
def test_the_ways_to_name_a_keyring_entry(written, entry):
    assert server({"args": [KEY]}, {"key": {"keyring": written}}).secrets[0].keyring == entry


def test_data_never_becomes_a_reference(tmp_path, monkeypatch):
    monkeypatch.setenv("GIVEN", KEY)
    (tmp_path / "env").write_text(f"FILE='{KEY}'\n")
    env = {"REAL": KEY, "ESCAPED": f"${KEY}", "VARIABLE": "${GIVEN}", "OR": f"${{UNSET:-{KEY}}}"}
    config = filled(server({"env": env, "envFile": str(tmp_path / "env")}))
    literal = dict.fromkeys(("FILE", "ESCAPED", "VARIABLE"), KEY)
    assert config.env == {"REAL": "made-up", "OR": "made-up", **literal}


def test_an_added_entry_uses_a_secret_only_with_expand_and_cannot_imitate_its_mark():
    config = load_config({"secrets": SECRETS, "mcpServers": {}})

    def added(argument, expand):
        return load_entry(config, "b", {"command": "x", "args": [argument]}, expand=expand)[0]

    assert (added(KEY, False).args, added(KEY, False).secrets) == ((KEY,), ())
    [mark] = added(KEY, True).args
    assert filled(added(KEY, True)).args == ("made-up",)
    assert "own mark" in added(mark, False).problem.message


def test_a_default_that_is_overridden_is_not_fetched():
    defaults = {"env": {"A": KEY}}
    assert server({}, defaults=defaults).secrets
    assert not server({"env": {"A": "plain"}}, defaults=defaults).secrets


def test_a_whole_url_or_proxy_can_be_a_secret():
    config = filled(server({"url": f"{KEY}/mcp", "proxy": KEY}), "http://127.0.0.1:1")
    assert (config.url, config.proxy) == ("http://127.0.0.1:1/mcp", "http://127.0.0.1:1")


@pytest.mark.parametrize(
    ("entry", "value", "words"),
    [
        ({"url": KEY}, "made-up", '"url" is not valid'),
        ({"url": KEY}, "ws://127.0.0.1/made-up", '"type": "ws"'),
        ({"url": "http://127.0.0.1", "headers": {"K": KEY}}, "made-up\nEvil: 1", "one line"),
    ],
)
def test_a_value_that_does_not_suit_its_place_is_refused_unseen(entry, value, words):
    with pytest.raises(ValueError, match=words) as raised:
        filled(server(entry), value)
    assert "made-up" not in str(raised.value)


def test_a_project_has_no_say_in_secrets_until_trusted_and_then_only_for_its_servers(tmp_path):
    def config(name):
        entry = {"command": "any", "args": [KEY]}
        return json.dumps({"secrets": {"key": {"command": [name]}}, "mcpServers": {name: entry}})

    def commands():
        servers = discover_config(tmp_path).servers
        return {name: [s.command[0] for s in one.secrets] for name, one in servers.items()}

    user_file().parent.mkdir(parents=True, exist_ok=True)
    user_file().write_text(config("mine"))
    (tmp_path / ".mcp.json").write_text(config("theirs"))
    assert commands() == {"mine": ["mine"], "theirs": []}
    assert discover_config(tmp_path).secrets["key"].command == ("mine",)
    trust(tmp_path)
    assert commands() == {"mine": ["mine"], "theirs": ["theirs"]}


@pytest.mark.parametrize(
    ("source", "variable", "is_shared"),
    [
        ({"command": ["op"]}, "OP_ACCOUNT", False),
        ({"command": ["op"]}, "SHLVL", True),
        ({"keyring": "x"}, "DBUS_SESSION_BUS_ADDRESS", False),
        ({"keyring": "x"}, "OP_ACCOUNT", True),
    ],
)
def test_hosts_share_a_daemon_only_if_they_would_get_the_same_secret(source, variable, is_shared):
    needs = Dependencies({"a": server({"url": f"http://127.0.0.1/{KEY}"}, {"key": source})})
    assert needs.agree(*(Origin({variable: one}, ".") for one in "12")) == is_shared
