"""Keeping the secrets that we give a server out of what is said about it."""

import base64
import contextlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Final
from urllib.parse import parse_qsl, unquote, urlsplit

from mcpsup.config.model import ServerConfig
from mcpsup.transports.local.environment import passes_by_default

_SECRET_NAME: Final = re.compile(r"(?i)key|token|secret|passw|pass$|credential|auth|cookie")
_CREDENTIAL: Final = re.compile(
    r"(?<=://)[^/\s:@]{0,100}:(?!\d+/)[^\s@]{1,500}(?=@)|(?<=Bearer )\S{8,}"
    r"|(?i:(?<=key=)|(?<=token=)|(?<=secret=)|(?<=password=))[^\s&]{4,}"
)
_MASK: Final = "[redacted]"


class Redactor:
    def __init__(self, config: ServerConfig, environment: Mapping[str, str]) -> None:
        values = [*_local_secrets(config, environment), *_remote_secrets(config)]
        # Line by line, as a server's output is seen; longest first, as one may hold another.
        parts = {part.strip() for value in values for part in value.split("\n")}
        self._secrets = sorted(parts, key=len, reverse=True)

    def __call__(self, text: str, also: Iterable[str] = ()) -> str:
        for secret in [*also, *self._secrets]:
            if len(secret) >= 4:
                text = text.replace(secret, _MASK)
        return _CREDENTIAL.sub(_MASK, text)


def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


def _is_secret(name: str, value: str, *, given: bool = True) -> bool:
    named_so = _SECRET_NAME.search(name) and value.lower() not in ("true", "false")
    looks_so = len(value) >= 8 and not re.fullmatch(r"[A-Za-z]{,12}", value)
    return bool(named_so or (given and looks_so))


def _local_secrets(config: ServerConfig, environment: Mapping[str, str]) -> Iterator[str]:
    given = {**config.variables, **config.env}
    address = urlsplit(config.url).netloc.rpartition("@")[2]
    for name, value in [*environment.items(), *config.variables.items()]:
        is_path = value.startswith(("/", "~/", "./")) and (
            not _SECRET_NAME.search(name) or os.path.exists(value)
        )
        is_place = value in config.command or value in address or (address and address in value)
        if not (is_path or is_place or passes_by_default(name)) and _is_secret(
            name, value, given=name in given
        ):
            yield value
    for before, argument in zip(("", *config.args), config.args, strict=False):
        flag, joined, value = argument.partition("=")
        if joined and "://" not in flag and _SECRET_NAME.search(flag):
            yield value
        elif before.startswith("-") and "=" not in before and _SECRET_NAME.search(before):
            yield "" if argument.startswith("-") else argument


def _remote_secrets(config: ServerConfig) -> Iterator[str]:
    parts = urlsplit(config.url)
    for name, value in [*config.headers.items(), *parse_qsl(parts.query)]:
        if _is_secret(name, value):
            yield from (value, value.rpartition(" ")[2])
        if value.lower().startswith("basic "):
            with contextlib.suppress(ValueError):
                yield base64.b64decode(value[6:]).decode().partition(":")[2]
    for address in (parts, urlsplit(config.proxy)):
        if address.password:
            pair = unquote(f"{address.username}:{address.password}").encode(errors="replace")
            yield from (
                address.password,
                unquote(address.password),
                base64.b64encode(pair).decode(),
            )
    # Some services put the key in the path.
    yield from re.findall(r"(?=[\w-]*\d)[\w=-]{20,}", parts.path)
    if config.auth is not None:
        yield from (config.auth.client_secret, config.auth.password)
