"""The values that `secrets` have had in this process, for whatever must mask them.

A config holds only placeholders, and what writes a trace, a span or a file knows no more than the
config. Like the log, this record belongs to the process. No server is given a value from it.
"""

import functools
from typing import Any, Final

from mcpsup.auth.masking import Masker
from mcpsup.config.model import ServerConfig

_KEPT: Final = 16  # of a secret that is new each time, such as a short-lived token

_values: Final[dict[str, tuple[str, ...]]] = {}  # by the secret's id, the latest last
_every: tuple[str, ...] = ()


def note(id: str, value: str) -> None:
    global _every
    earlier = [one for one in _values.get(id, ()) if one != value]
    _values[id] = (*earlier, value)[-_KEPT:]
    _every = tuple(one for values in list(_values.values()) for one in values)


def of(config: ServerConfig) -> tuple[str, ...]:
    """Those of one server. A filled config has its own, however old they are."""
    if not config.secrets:
        return ()
    known = (value for secret in config.secrets for value in _values.get(secret.id, ()))
    return (*config.secret_values.values(), *known)


def every() -> tuple[str, ...]:
    return _every


def mask(text: str) -> str:
    """`text` without any of them, whichever server it is from."""
    return _masker(_every)(text) if _every else text


def mask_within(value: Any) -> Any:
    """The same for each string in plain JSON."""
    if isinstance(value, dict):
        return {mask(str(key)): mask_within(one) for key, one in value.items()}
    if isinstance(value, list | tuple):
        return [mask_within(one) for one in value]
    return mask(value) if isinstance(value, str) else value


@functools.lru_cache(1)
def _masker(values: tuple[str, ...]) -> Masker:
    return Masker(values, only_known=True)
