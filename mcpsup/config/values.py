"""Readers for single values. Each raises ValueError to say what it expected.

None of them repeats the value in its message, since it may be a secret. Each also takes its value
as text, which is what a variable expands to.
"""

import contextlib
import math
import os
import re
from collections.abc import Callable, Mapping
from typing import Any, Final
from urllib.parse import urlsplit

from mcpsup.addresses import is_loopback
from mcpsup.protocol.codec import is_number
from mcpsup.protocol.headers import is_token
from mcpsup.text import quoted

Reader = Callable[[Any], Any]

_SECONDS: Final = {"": 1, "ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_BYTES: Final = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9} | {
    "kib": 2**10,
    "mib": 2**20,
    "gib": 2**30,
}


def fold(word: str) -> str:
    """One spelling for camelCase, snake_case and kebab-case."""
    return word.replace("_", "").replace("-", "").lower()


def text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if not (isinstance(value, str | os.PathLike) or is_number(value)):
        raise ValueError("expected text")
    result = str(value)
    if re.search(r"[\0\ud800-\udc7f\udd00-\udfff]", result):
        raise ValueError("it holds a NUL or half a surrogate pair, which no program can be given")
    return result


def word(value: Any) -> str:
    """Text where a number or a boolean can only be a mistake."""
    if isinstance(value, int | float):
        raise ValueError("expected text")
    return text(value)


def word_or_false(value: Any) -> str | bool:
    if str(value).lower() == "false":
        return False
    if not isinstance(value, str):
        raise ValueError("expected text, or false")
    return word(value)


def texts(value: Any) -> tuple[str, ...]:
    if not isinstance(value, list | tuple):
        raise ValueError('expected a list, such as ["a", "b"]')
    return tuple(map(text, value))


def words(value: Any) -> tuple[str, ...]:
    """A list of text, where a list of one may be written without its brackets."""
    return tuple(map(word, texts([value] if isinstance(value, str) else value)))


def separated_words(value: Any) -> tuple[str, ...]:
    """As `words`, but "a, b" is two. As one pattern, it would match no tool and so deny none."""
    parts = [part.strip() for one in words(value) for part in re.split(r",(?![^\[]*\])", one)]
    return tuple(dict.fromkeys(parts if isinstance(value, str) else [*words(value), *parts]))


def environment(value: Any) -> dict[str, str]:
    if not isinstance(value, Mapping):
        raise ValueError('expected an object, such as {"NAME": "value"}')
    for name in value:
        if not text(name) or "=" in text(name):
            raise ValueError('a variable needs a name, without "=" in it')
    return {text(name): text(one) for name, one in value.items() if one is not None}


def headers(value: Any) -> dict[str, str]:
    # Stripped, since a token from a file or a command often ends in a line break.
    given = {name: one.strip() for name, one in environment(value).items()}
    for name, one in given.items():
        if not is_token(name):
            raise ValueError("a header's name takes no spaces, colons or other separators")
        if not re.fullmatch(r"[\t\x20-\x7e]*", one):
            raise ValueError(f"the value of {quoted(name)} must be one line of ASCII")
    return given


def url(*schemes: str) -> Reader:
    def read(value: Any) -> str:
        address = word(value).strip()
        with contextlib.suppress(ValueError):
            parts = urlsplit(address)
            is_sound = parts.hostname and parts.port != 0 and not re.search(r"[\x00-\x20]", address)
            if not address or (is_sound and parts.scheme in schemes):
                return address
        raise ValueError(
            f"expected a URL that starts with {' or '.join(s + '://' for s in schemes)}"
        )

    return read


def loopback_url(value: Any) -> str:
    address: str = url("http")(value)
    if address and not is_loopback(urlsplit(address).hostname):
        raise ValueError("expected a URL on this machine, such as http://127.0.0.1:8765/callback")
    return address


def transport(value: Any) -> str:
    name = fold(word(value))
    others = {"streamablehttp": "http", "websocket": "ws"}
    return name and str(choice("stdio", "http", "sse", "ws")(others.get(name, name)))


def scope(value: Any) -> str:
    return " ".join(words(value))


def flag(value: Any) -> bool:
    if isinstance(value, str | int) and str(value).lower() in ("true", "false", "1", "0"):
        return str(value).lower() in ("true", "1")
    raise ValueError("expected true or false")


def flag_or_words(value: Any) -> bool | tuple[str, ...]:
    with contextlib.suppress(ValueError):
        return words(value) if isinstance(value, list | tuple) else flag(value)
    raise ValueError("expected true, false or a list of names")


def all_or_words(value: Any) -> tuple[str, ...]:
    """Patterns, where true stands for everything."""
    return ("*",) * value if isinstance(value, bool) else words(value)


def duration(value: Any) -> float:
    return _quantity(value, _SECONDS, 'expected seconds, or a duration such as "500ms" or "2m"')


def positive_duration(value: Any) -> float:
    if result := duration(value):
        return result
    raise ValueError("expected a duration above zero")


def size(value: Any) -> int:
    expected = 'expected bytes, or a size such as "64MiB"'
    if result := int(_quantity(value, _BYTES, expected)):
        return result
    raise ValueError(expected)


def or_off(read: Reader) -> Reader:
    """For a limit that an entry can switch off, though `defaults` sets it."""
    return lambda value: None if str(value).lower() in ("false", "off", "0") else read(value)


def whole(least: int) -> Reader:
    def read(value: Any) -> int:
        expected = f"expected a whole number of at least {least}"
        number = _quantity(value, {"": 1}, expected)
        if number < least or not number.is_integer():
            raise ValueError(expected)
        return int(number)

    return read


def choice(*options: str) -> Reader:
    def read(value: Any) -> str:
        for option in options:
            if isinstance(value, str) and fold(value) == fold(option):
                return option
        raise ValueError(f"expected {' or '.join(map(quoted, options))}")

    return read


def name_template(value: Any) -> str:
    template = word(value)
    if template.count("{name}") != 1 or re.search(
        r"[{}]", re.sub(r"{(name|server)}", "", template)
    ):
        raise ValueError('expected text with "{name}" once, and no other field but "{server}"')
    return template


def _quantity(value: Any, units: Mapping[str, float], expected: str) -> float:
    number = math.nan
    if is_number(value) and value < 1e15:
        number = float(max(value, -1))
    elif isinstance(value, str):
        found = re.fullmatch(r"(\d{1,15}(?:\.\d*)?|\.\d+)\s*([a-z]*)", value.strip().lower())
        if found and found[2] in units:
            number = float(found[1]) * units[found[2]]
    if not number >= 0:
        raise ValueError(expected)
    return number
