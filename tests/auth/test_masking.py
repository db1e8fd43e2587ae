"""A secret stays masked in the forms in which servers print it, and other text stays readable."""

import base64
import html
import json
import re
import shlex
import time
from urllib.parse import quote, quote_plus

import pytest

from mcpsup.auth.web import complaint
from mcpsup.config.model import ServerConfig
from mcpsup.text import printable
from mcpsup.transports.local.output import TAIL_BYTES, Output
from mcpsup.transports.redaction import Redactor

KEY = "HUSH0123456789abcdefHUSH"
AWKWARD = [
    "HU\"SH'a\\1/+= <&>z",
    "HUSHé€😀pass",
    "HU%41SH\\n&amp;z",
    "HU\tSH\x07bell",
    "HUSH\nline2",
]
FORMS = {
    "plain": str,
    "json": lambda text: json.dumps(text)[1:-1],
    "json in utf-8": lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
    "php": lambda text: json.dumps(text)[1:-1].replace("/", "\\/"),
    "go": lambda text: re.sub("[<>&]", lambda c: f"\\u{ord(c[0]):04x}", json.dumps(text)[1:-1]),
    "json twice": lambda text: json.dumps(json.dumps(text)[1:-1])[1:-1],
    "repr": lambda text: repr(text)[1:-1],
    "ascii": lambda text: ascii(text)[1:-1],
    "bytes": lambda text: repr(text.encode())[2:-1],
    "quote": quote,
    "quote_plus": quote_plus,
    "lower hex": lambda text: re.sub("%..", lambda c: c[0].lower(), quote(text, safe="")),
    "json in a url": lambda text: quote(json.dumps(text)[1:-1]),
    "html": html.escape,
    "shell": lambda text: shlex.quote(text)[1:-1],
    "colours": lambda text: f"{text[:2]}\x1b[1;31m\x1b[K{text[2:]}",
    "printable": lambda text: printable(f"{text[:2]}\r\0{text[2:]}"),
    **{
        f"basic {user}": lambda text, user=user: b64(f"{user}:{text}")
        for user in ("a", "ab", "abc")
    },
}


def b64(text):
    return base64.b64encode(text.encode()).decode()


def redactor(env=None, args=(), **settings):
    return Redactor(ServerConfig(name="a", env=env or {}, args=tuple(args), **settings), env or {})


@pytest.mark.parametrize("form", FORMS)
def test_a_secret_is_masked_in_each_form_and_its_surroundings_stay(form):
    for secret in AWKWARD:
        said = redactor({"API_KEY": secret})(f"bad\\n%20 {FORMS[form](secret)} here\\t")
        assert re.fullmatch(r"bad\\n%20 (\[redacted\])+ here\\t", said), secret


@pytest.mark.parametrize(
    "env",
    [
        {"AUTH_HEADER": "Bearer HUSH@sh1"},
        {"UPSTREAM": "Bearer HUSH@sh1"},
        {"AUTH": f"Basic {b64('me:HUSH@sh1')}"},
        {"UPSTREAM": "ApiKey HUSH@sh1"},
        {"CREDENTIALS": "me:HUSH@sh1"},
        {"API_KEYS": "first-key-1,HUSH@sh1"},
        {"COOKIE": "theme=dark; sid=HUSH@sh1"},
        {"DATABASE_URL": "postgres://me:HUSH%40sh1@db/x"},
        {"DATABASE_URL": "redis://:HUSH@sh1@db/0"},
        {"HTTPS_PROXY": "http://me:HUSH%40sh1@proxy:3128"},
        {"DSN": "me:HUSH@sh1@tcp(db:3306)/x"},
        {"DSN": "host=db password='HUSH@sh1' user=me"},
        {"DSN": "Server=db;Pwd={HUSH@sh1};"},
        {"DSN": "jdbc:mysql://db/x?user=me&password=HUSH%40sh1"},
        {"HEADERS": json.dumps({"Authorization": "Bearer HUSH@sh1"})},
        {"SETTINGS": json.dumps({"db": [{"login": "HUSH@sh1"}]})},
        {"OTLP_HEADERS": "team=a,api-key=HUSH@sh1"},
    ],
    ids=range(17),
)
def test_a_secret_within_a_variable_is_masked_alone(env):
    assert redactor(env)("bad HUSH@sh1 here") == "bad [redacted] here"


@pytest.mark.parametrize(
    "args",
    [
        "--header 'X-Api-Key: HUSHsh12'",
        "--header=Authorization:'Bearer HUSHsh12'",
        "-H X-Tenant:HUSHsh12",
        "-e API_KEY=HUSHsh12",
        "-e LICENCE=HUSHsh12",
        "--env=DB_PASSWORD=HUSHsh12",
        "-e DATABASE_URL=postgres://me:HUSHsh12@db/x",
        "postgres://me:HUSHsh12@db/x",
        "https://example.com/mcp?k=HUSHsh12",
        "-u me:HUSHsh12",
        """--config '{"apiKey": "HUSHsh12"}'""",
        "-c 'exec server --token HUSHsh12'",
    ],
)
def test_a_secret_within_an_argument_is_masked_alone(args):
    assert redactor(args=shlex.split(args))("bad HUSHsh12 here") == "bad [redacted] here"


@pytest.mark.parametrize(
    ("said", "shown"),
    [
        (f"got {KEY[:14]}", "got [redacted]"),
        (f"got {KEY[:5]}... and …{KEY[-4:]}", "got [redacted]... and …[redacted]"),
        (f"{KEY[-14:]} is wrong", "[redacted] is wrong"),
    ],
)
def test_a_secret_that_was_cut_is_masked(said, shown):
    assert redactor({"TOKEN": KEY})(said) == shown


async def test_our_own_limits_show_no_piece_of_a_secret():
    lines = []

    def report(stream, line):
        lines.append(line)

    for length in range(4, len(KEY)):
        output = Output(redactor({"TOKEN": KEY}), report)
        output.on_stray(
            ("\x1b[m" * 1000 + "\x1b[0m" * 245).ljust(4000 - length).encode() + KEY.encode()
        )
        output.on_stray(b"x" * (500 - length) + KEY.encode())
        output.on_stderr(KEY.encode() + b"." * (TAIL_BYTES - length))
        lines.extend(output.stderr_tail)
    assert len(lines) == 60 and not [line for line in lines if "HUSH" in line]


async def test_a_carriage_return_ends_a_line_of_stderr_but_hides_no_secret():
    output = Output(redactor({"TOKEN": "HUSHhush"}), lambda *_: None)
    output.on_stderr(b"50%\rbad HUSH\rhush\r\n")
    assert output.stderr_tail == ("50%", "bad [redacted]")


def test_settings_and_their_like_stay_readable():
    env = {"BASE": "https://api.example.com/v1", "MODE": "production", "PASSWORD": "scope"}
    args = ["-y", "@scope/server@1.2.3", "--port", "8080", "-e", "DATA=/var/data", "-u", "me"]
    said = "production https://api.example.com/v2 invalid_scope 8080 /var/data Basic authentication"
    assert redactor(env, args)(said) == said


@pytest.mark.parametrize("secret", ["s", "scope", "in"])
def test_a_weak_client_secret_garbles_no_error(secret):
    body = {"error": "invalid_scope", "error_description": f"unknown scopes for {secret}"}
    assert (
        complaint(400, body, [secret]) == "HTTP 400, invalid_scope: unknown scopes for [redacted]"
    )


def test_a_token_is_masked_from_when_it_is_known():
    redact = redactor()
    assert [redact("a%2Fb%2Fc", also) for also in ([], ["a/b/c"])] == ["a%2Fb%2Fc", "[redacted]"]


@pytest.mark.parametrize("piece", ["\\", "%25", "a", "://a:", "a=", "aaaa...", "YWFh", "\x1b["])
def test_the_cost_is_in_proportion_to_the_text(piece):
    began = time.process_time()
    redactor({"TOKEN": "a" * 1000 + "b", "OTHER": piece * 2000})(piece * (2**16 // len(piece)))
    assert time.process_time() - began < 2
