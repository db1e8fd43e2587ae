"""Lets tests read and write text as UTF-8 with plain line breaks, also on Windows.

The product's own calls keep the system's defaults, so that a missing encoding there still shows.
"""

import functools
import sys
from pathlib import Path


def use_posix_defaults():
    Path.read_text = _with_defaults(Path.read_text, 0, encoding="utf-8")
    Path.write_text = _with_defaults(Path.write_text, 1, encoding="utf-8", newline="")


def _with_defaults(method, required, **defaults):
    @functools.wraps(method)
    def call(path, *arguments, **options):
        is_tests = sys._getframe(1).f_globals["__name__"].startswith("tests.")
        if is_tests and len(arguments) == required:
            options = defaults | options
        return method(path, *arguments, **options)

    return call
