import pytest

from mcpsup import ConfigError, load_config
from mcpsup.config.files import MAX_FILE_SIZE

JSON = """{
  // A comment, with "quotes" and a trailing comma,]
  "mcpServers": { /* inline */
    "a": {"command": "run", "args": ["http://x/*y*/", "é,]", 8,], "timeout": "2m",},
  },
}
"""
TOML = """# A comment
[mcp_servers.a]
command = "run"
args = ["http://x/*y*/", "é,]", 8]
timeout = "2m"
"""


@pytest.mark.parametrize(
    ("name", "text"), [("m.json", JSON), ("m.toml", TOML), ("m", TOML), ("m", JSON)]
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, name, text, encoding, line_end):
    (tmp_path / name).write_bytes(text.replace("\n", line_end).encode(encoding))
    config = load_config(tmp_path / name)
    server = config.servers["a"]
    assert (server.args, server.timeout) == (("http://x/*y*/", "é,]", "8"), 120)
    assert not config.warnings


@pytest.mark.parametrize(
    ("name", "data", "said"),
    [
        ("m.json", b'{ /* one\ntwo */\n  "a": }', "line 3, column 8"),
        ("m.json", "{\n“mcpServers”: {}}".encode(), "line 2, column 1: .*curly quote"),
        ("m.json", b'{"a": "C:\\Users"}', "line 1, column 10: .*backslash"),
        ("m.json", b'{\n"a": "caf\xe9"}', "line 2, column 10: this is not UTF-8"),
        ("m.json", b"{} /* open", "line 1, column 4"),
        ("m.json", b" \n", "is empty"),
        ("m.json", b"```json\n{}\n```\n", "Markdown code fence"),
        ("m.json", b"[" * 100_000, "line 1, column 65: Nested more than 64"),
        ("m.json", b'"\\"' * 100_000, "line 1"),
        ("m.json", b" " * (MAX_FILE_SIZE + 1), "larger than the limit of 16 MiB"),
        ("m.json", b"[]", "expected an object"),
        ("m.json", b'{"mcpServer": {}}', '(?s)no "mcpServers".*Did you mean "mcpServers"'),
        ("m.json", b'{\n"nameTemplate": "{nam}"}', ":2: nameTemplate: expected"),
        ("m.toml", b"a = 1\nb = \n", "line 2, column 5"),
        ("m.toml", b'a = "open', "line 1, column 10"),
        ("m.toml", b"a = " + b"[" * 100_000, "nested too deeply"),
    ],
    ids=range(16),
)
def test_a_file_that_does_not_read_names_itself_the_place_and_the_cause(tmp_path, name, data, said):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(ConfigError, match=said) as raised:
        load_config(tmp_path / name)
    assert name in str(raised.value)


def test_a_missing_file_is_a_config_error(tmp_path):
    with pytest.raises(ConfigError, match="No such file"):
        load_config(tmp_path / "absent.json")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "m.json",
            '{"mcpServers": {"b": {"timeout": 1, "command": "x"},\n'
            '"a": {"command": "x",\n"timeout": "soon"}}}',
        ),
        (
            "m.toml",
            '[mcpServers.a]\ncommand = "x"\ntimeout = "soon"\n[mcpServers.b]\ncommand = "x"',
        ),
    ],
)
def test_a_bad_value_names_its_line_and_key_and_fails_that_server_alone(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    servers = load_config(tmp_path / name).servers
    assert f"{name}:3: mcpServers.a.timeout: expected seconds" in servers["a"].problem.message
    assert servers["b"].problem is None


def test_a_server_written_twice_is_reported(tmp_path):
    (tmp_path / "m.json").write_text(
        '{"mcpServers": {"a": {"command": "x"},\n"a": {"command": "y"}}}'
    )
    [warning] = load_config(tmp_path / "m.json").warnings
    assert ":2: mcpServers.a: this key is written more than once" in warning


def test_an_env_file_is_found_beside_the_config_and_yields_to_env(tmp_path):
    text = '# keys\r\nexport A="two words"\r\nB=file\r\nC=p$x${y}\r\n'
    (tmp_path / ".env").write_bytes(text.encode("utf-16"))
    (tmp_path / "bad.env").write_text("A=1\n\nnot a setting\n")
    (tmp_path / "m.toml").write_text(
        '[mcpServers]\na = {command = "x", envFile = ".env", env.B = "own", args = ["${A}"]}\n'
        'bad = {command = "x", envFile = "bad.env"}\nabsent = {command = "x", envFile = "no.env"}'
    )
    a, bad, absent = load_config(tmp_path / "m.toml").servers.values()
    assert (a.env, a.args) == ({"A": "two words", "B": "own", "C": "p$x${y}"}, ("two words",))
    assert "bad.env:3: expected NAME=value" in bad.problem.message
    assert "no.env: cannot be read" in absent.problem.message


def test_a_number_becomes_the_text_that_was_written(tmp_path):
    (tmp_path / "m.json").write_text('{"mcpServers": {"a": {"command": "x", "args": [3.10]}}}')
    assert load_config(tmp_path / "m.json").servers["a"].args == ("3.10",)
