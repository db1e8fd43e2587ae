"""Telling that a watched server's start failed because of its source, so that no retry can help.

An exit status does not say that, and neither does the time of the last save: a port may be busy
just then too. So this reads what interpreters and compilers print.
"""

import math
import re
from typing import Final

import attrs

from mcpsup.config.model import ServerConfig
from mcpsup.transports.base import Failure

# Node has a SyntaxError for bad JSON too, which may have come from anywhere.
_IN_THE_SOURCE: Final = (
    r"^\W*(?:(?:Syntax|Indentation|Tab|Name|Reference)Error\b(?!.*JSON)"
    r"|error(?:\[E\d+\]|: could not compile)|Error.*Transform failed)"
    r"|\berror (?:TS|CS)\d+:|\d:? syntax error\b|Parse error: +syntax error"
)
_IN_AN_IMPORT: Final = r"^(?:Import|ModuleNotFound)Error\b|^Error.*Cannot find (?:module|package)"


def source_error(failure: Failure, config: ServerConfig) -> tuple[Failure, float] | None:
    """If it is one, the failure with its remedy, and the time until the next start."""
    if not config.watch or not failure.exit_status:
        return None
    if any(re.search(_IN_THE_SOURCE, line) for line in failure.stderr):
        delay = math.inf
    elif any(re.search(_IN_AN_IMPORT, line) for line in failure.stderr):
        # An install cures that too, and changes no watched file.
        delay = math.inf if config.restart.policy == "never" else config.restart.cooldown
    else:
        return None
    remedy = "Fix its source. It starts again when a watched file is saved."
    return attrs.evolve(failure, remedy=remedy), delay
