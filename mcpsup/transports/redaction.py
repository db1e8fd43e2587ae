"""Keeping the secrets that we give a server out of what is said about it.

This file decides which parts of a config are secrets. `auth/masking.py` finds them in text.
"""

import base64
import contextlib
import json
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Final
from urllib.parse import parse_qsl, unquote, urlsplit

from mcpsup.auth import fetched_secrets
from mcpsup.auth.masking import Masker
from mcpsup.config.model import ServerConfig
from mcpsup.config.variables import foreign_name
from mcpsup.transports.local.environment import passes_by_default

_SECRET_NAME: Final = re.compile(
    r"(?i)key|token|secret|passw|pass$|passphrase|[_-](?:pwd?|pat)$|credential|auth|cookie|bearer"
)
_PATH_START: Final = re.compile(r"[~.]?/|[~.]\\|[A-Za-z]:[\\/]")
_SECRET_FIELD: Final = re.compile(r"(?i)pwd?|sig|.*signature")  # only within a value
# The password may hold a bare "@" or "/". Digits and a "/" after the colon are a port and a path.
_USERINFO: Final = re.compile(
    r"(?:://|^(?=\S+@(?:tcp|unix)\())([^/\s:@]{0,500}+)(?::(?!\d+/)([^\s@]++(?:@[^\s@/]++(?=@))*))?@"
)
_FIELD: Final = re.compile(
    r"""(?<![\w.-])([\w.-]++) ?= ?(?:"([^"]*+)"|'([^']*+)'|\{([^}]*+)\}|([^\s;&,]++))"""
)
_HEADER: Final = re.compile(r"([\w-]++): *+(?!//)(.+)")
_SCHEME: Final = re.compile(r"(?i)\b(bearer|basic|token) ++([^\s,;\"']++)")
_URL: Final = re.compile(r"(?:http|ws)s?://\S++")
_VALUE_FLAG: Final = re.compile(r"-[eH]|--(?:env|headers?)")  # its value has a name of its own
_USER_FLAG: Final = re.compile(r"-u|--(?:proxy-)?user")
_FROM_FILE: Final = foreign_name("file", "")  # how the name of a `${file:…}` begins
_DEEPEST: Final = 12


class Redactor:
    """Masks one server's secrets in text. Call it before the text is shortened, if possible."""

    def __init__(self, config: ServerConfig, environment: Mapping[str, str]) -> None:
        self._config = config
        self._environment = environment
        self._masker: tuple[tuple[str, ...], Masker] | None = None  # with its further secrets
        self._found: tuple[tuple[str, ...], _Secrets] | None = None  # with the fetched ones

    def __call__(self, text: str, also: Iterable[str] = ()) -> str:
        """`also` has secrets that are not in the config, such as tokens."""
        further = (*also, *fetched_secrets.of(self._config))
        if self._masker is None or self._masker[0] != further:
            certain, possible = self.secrets
            self._masker = further, Masker([*certain, *further], possible)
        return self._masker[1](text)

    @property
    def secrets(self) -> tuple[set[str], set[str]]:
        """Those that are certain, and those that may as well be settings."""
        fetched = fetched_secrets.of(self._config)
        if self._found is None or self._found[0] != fetched:
            secrets = _Secrets()
            secrets.add_variables(self._config, self._environment)
            secrets.add_arguments(self._config.args)
            secrets.add_remote(self._config)
            secrets.add_calls(self._config)
            secrets.add_fetched(fetched)
            self._found = fetched, secrets
        return self._found[1].certain, self._found[1].possible


def repeats_fetched(config: ServerConfig, text: str) -> bool:
    """Whether a text holds one of a server's `secrets`, or a key or password from within one."""
    secrets = _Secrets()
    secrets.add_fetched(fetched_secrets.of(config))
    return bool(Masker((), secrets.certain, only_known=True).spans(text, {}))


def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


class _Secrets:
    """Collects the secrets in a config, down to those that are only a part of a value."""

    def __init__(self) -> None:
        self.certain: set[str] = set()
        self.possible: set[str] = set()  # long values, which may as well be settings

    def add_variables(self, config: ServerConfig, environment: Mapping[str, str]) -> None:
        given = {**config.variables, **config.env}
        address = urlsplit(config.url).netloc.rpartition("@")[2]
        for name, value in [*environment.items(), *config.variables.items()]:
            is_place = value in config.command or value in address or (address and address in value)
            if is_place or passes_by_default(name):
                self._add_passwords(value)
            elif not _is_path(name, value):
                self._add(name, value, given=name in given)
                if name.startswith(_FROM_FILE) and _is_one_word(value):
                    self.certain.add(value)

    def add_fetched(self, values: Iterable[str]) -> None:
        for value in values:
            self.certain.add(value)
            self._add("secret", value, given=True)

    def add_arguments(self, arguments: Sequence[str], depth: int = 0) -> None:
        for before, argument in zip(("", *arguments), arguments, strict=False):
            flag, joined, value = argument.partition("=")
            if before.startswith("-") and "=" not in before and not argument.startswith("-"):
                self._add_option(before, argument)
            if joined and re.fullmatch(r"[\w.-]+", flag):
                self._add_option(flag, value)
            self._add_parts(argument, given=False)
            if " " in argument and depth < 2:  # it may be a command line, as after `sh -c`
                with contextlib.suppress(ValueError):
                    self.add_arguments(shlex.split(argument), depth + 1)

    def add_remote(self, config: ServerConfig) -> None:
        for name, value in config.headers.items():
            self._add(name, value, given=True)
        self._add_url(config.url)
        proxies = [value for name, value in os.environ.items() if name.lower().endswith("_proxy")]
        for address in (config.url, config.proxy, *proxies):
            self._add_passwords(address)
        if config.auth is not None:
            self.certain |= {config.auth.client_secret, config.auth.password}
            for name, value in config.auth.extra.items():
                self._add(name, value, given=False)

    def add_calls(self, config: ServerConfig) -> None:
        """A variable that was put into the arguments of a call is a secret, whatever its name."""
        calls = [call.arguments for call in [*config.after_start, config.health.tool] if call]
        for arguments in [*calls, *(one.arguments for one in config.tool_overrides.values())]:
            self._add_json("", dict(arguments), given=False, depth=0)
            written = json.dumps(dict(arguments))
            for name, value in config.variables.items():
                is_plain = passes_by_default(name) or _is_path(name, value)
                if not is_plain and json.dumps(value)[1:-1] in written:
                    self.certain.add(value)

    def _add_option(self, flag: str, value: str) -> None:
        if _VALUE_FLAG.fullmatch(flag):
            named = re.fullmatch(r"(?s)([\w.-]+)[:=] *(.*)", value)
            if named and not _is_path(named[1], named[2]):
                self._add(named[1], named[2], given=True)
        elif _USER_FLAG.fullmatch(flag):
            self.certain.add(value.partition(":")[2])
        else:
            self._add(flag, value, given=False)

    def _add(self, name: str, value: str, *, given: bool, depth: int = 0) -> None:
        """A named value. If it was `given` to this server by name, its length is reason enough."""
        if is_secret_name(name) and value.lower() not in ("true", "false"):
            (self.possible if _is_compound(value) else self.certain).add(value)
            if not _is_compound(value):
                self.certain.update(_pieces(name, value))
            given = True
        elif given and _is_long(value):
            (self.certain if _is_random(value) else self.possible).add(value)
            self.possible.update(filter(_is_long, _after_scheme(value)))
        if depth < _DEEPEST:
            self._add_parts(value, given=given, depth=depth + 1)

    def _add_parts(self, value: str, *, given: bool, depth: int = 0) -> None:
        """What a server may take out of a value, and then print alone."""
        if value.lstrip().startswith(("{", "[")):
            with contextlib.suppress(ValueError, RecursionError):
                self._add_json("", json.loads(value, parse_int=str), given=given, depth=depth)
                return
        self._add_passwords(value)
        for url in _URL.findall(value):
            self._add_url(url)
        fields = [(name, "".join(quotings)) for name, *quotings in _FIELD.findall(value)]
        headers = [found.groups() for found in map(_HEADER.match, value.splitlines()) if found]
        for name, part in [*fields, *headers]:
            name = "password" if _SECRET_FIELD.fullmatch(name) else name
            self._add(name, part, given=False, depth=depth)
        for found in _SCHEME.finditer(value):
            if found.start() == 0 or _is_long(found[2]):
                self.certain.add(found[2])
            if found[1].lower() == "basic":
                with contextlib.suppress(ValueError):
                    user, _, password = base64.b64decode(found[2]).decode().partition(":")
                    self._add_login(user, password)

    def _add_json(self, name: str, value: Any, *, given: bool, depth: int) -> None:
        if isinstance(value, str) and not _is_path(name, value):
            self._add(name, value, given=given, depth=depth)
        elif isinstance(value, list):
            self.add_arguments([one for one in value if isinstance(one, str)], depth)
            for one in value:
                self._add_json(name, one, given=given, depth=depth)
        elif isinstance(value, dict):
            for key, one in value.items():
                self._add_json(key, one, given=given or is_secret_name(name), depth=depth)

    def _add_url(self, url: str) -> None:
        with contextlib.suppress(ValueError):
            parts = urlsplit(url)
            for name, value in parse_qsl(parts.query):
                self._add(name, value, given=True, depth=_DEEPEST)
            # Some services put the key in the path.
            words = re.findall(r"[\w=-]{20,}", parts.path)
            self.certain.update(word for word in words if re.search(r"\d", word))

    def _add_passwords(self, value: str) -> None:
        for user, password in _USERINFO.findall(value):
            self.certain.add(password)
            self._add_login(unquote(user), unquote(password))

    def _add_login(self, user: str, password: str) -> None:
        """Some services take their key as the user's name."""
        self.certain |= {password, user if _is_random(user) else ""}
        if password:
            pair = f"{user}:{password}".encode(errors="replace")
            self.possible.add(base64.b64encode(pair).decode())


def _pieces(name: str, value: str) -> Iterator[str]:
    """A secret may be a list of keys or cookies, a scheme with a key, or `user:password`."""
    yield from filter(_is_long, re.split(r"[\s,;:=]+", value))
    yield from _after_scheme(value)
    if re.search(r"(?i)credential|auth$|user", name):
        yield value.partition(":")[2]


def _after_scheme(value: str) -> list[str]:
    """The key in a value such as `ApiKey abc`, if it has that form."""
    return re.findall(r"^[\w-]++ ++(\S++)$", value)


def _is_path(name: str, value: str) -> bool:
    return bool(_PATH_START.match(value)) and (not is_secret_name(name) or os.path.exists(value))


def _is_compound(value: str) -> bool:
    """Whether it is a URL or JSON, whose start and end it shares with harmless text."""
    return re.match(r'[\w+.-]+://|\s*[{\[]\s*["{]', value) is not None


def _is_one_word(value: str) -> bool:
    """A file that holds no more is kept for a key or a password, whatever its name."""
    return len(value.split()) == 1 and not _is_compound(value) and value not in ("true", "false")


def _is_long(value: str) -> bool:
    return len(value) >= 8 and not re.fullmatch(r"[A-Za-z]{,12}", value)


def _is_random(value: str) -> bool:
    """Whether it has the look of a generated key."""
    return re.fullmatch(r"(?=.*\d)(?=.*[A-Za-z])[\w+/=.-]{16,}", value) is not None
