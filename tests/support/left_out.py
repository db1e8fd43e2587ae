"""A pytest plugin that skips the tests which do not apply to this system, each with its reason.

The lists are tests/left_out/*.txt. A heading names systems and gives the reason, and the lines
below it name a folder, a file, a test, or the start of a test's parameters:

    [windows macos] It reads /proc.
    tests/platform/test_ports.py
    tests/cli/test_check.py::test_a_missing_program
    tests/cli/test_add.py::test_a_bad_name[slash

`windows` holds under Wine too, while `wine` is for tests that should pass on Windows itself.
MCPSUP_TESTS_AS adds systems, for a run that imitates one, or `quick`.
A file that is left out is not imported.
"""

import functools
import os
import re
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).parents[2]
LABELS = {
    "windows": "not on Windows",
    "wine": "not under Wine",
    "quick": "not in a quick run",
    "linux": "not on Linux",
    "macos": "not on macOS",
    "portable": "not with Linux's own calls hidden",
}


class Entry(NamedTuple):
    systems: list[str]
    reason: str
    tests: str

    def covers(self, id):
        if "[" in self.tests:
            return id.startswith(self.tests)
        return id == self.tests or id.startswith(tuple(self.tests + c for c in ("/", "::", "[")))


def entries():
    for path in sorted((ROOT / "tests" / "left_out").glob("*.txt")):
        heading = None
        for line in path.read_text(encoding="utf-8").splitlines():
            if found := re.fullmatch(r"\[([a-z ]+)\] (\S.*)", line):
                heading = found[1].split(), found[2]
            elif line and not line.startswith("#"):
                assert heading and line.startswith("tests/"), f"{path.name} cannot have: {line}"
                yield Entry(*heading, line.rstrip("/"))


def test_names(path):
    return re.findall(r"^(?:async )?def (test_\w+)", path.read_text(encoding="utf-8"), re.M)


def _is_wine():
    import ctypes

    return hasattr(ctypes.WinDLL("ntdll"), "wine_get_version")


SYSTEMS = set(os.environ.get("MCPSUP_TESTS_AS", "").split())
if sys.platform == "win32":
    SYSTEMS |= {"windows", "wine"} if _is_wine() else {"windows"}
else:
    SYSTEMS.add("macos" if sys.platform == "darwin" else "linux")


@functools.cache
def _in_force():
    """Each with its label. A reason that holds on Windows wins over Wine's, and that over time."""
    found = [(system, one) for one in entries() for system in one.systems if system in SYSTEMS]
    found.sort(key=lambda pair: (pair[0] == "quick", pair[0] == "wine"))
    return [(LABELS[system], one) for system, one in found]


def _reason(id):
    return next((f"{label}: {one.reason}" for label, one in _in_force() if one.covers(id)), None)


class _NotImported(pytest.Module):
    """A file that is left out. Its tests are still counted."""

    def _getobj(self):
        return None

    def collect(self):
        return [_NotRun.from_parent(self, name=name) for name in test_names(self.path)]

    def setup(self):
        pass


class _NotRun(pytest.Item):
    obj = None  # which pytest-trio looks at

    def runtest(self):
        raise AssertionError("it should have been skipped")

    def reportinfo(self):
        return self.path, 0, self.name


def pytest_pycollect_makemodule(module_path, parent):
    if _reason(module_path.relative_to(ROOT).as_posix()):
        return _NotImported.from_parent(parent, path=module_path)
    return None


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if reason := _reason(item.nodeid):
            item.add_marker(pytest.mark.skip(reason=reason))
    if not any("[" in argument for argument in config.args):
        _refuse_stale_parameters([item.nodeid for item in items])
    return (yield)


def _refuse_stale_parameters(ids):
    """tests/test_left_out.py checks the rest of each entry, but cannot know its parameters."""
    functions = {id.partition("[")[0] for id in ids if "[" in id}
    for _, one in _in_force():
        if one.tests.partition("[")[0] in functions and not any(map(one.covers, ids)):
            raise pytest.UsageError(f"tests/left_out names {one.tests}, which is no test")
