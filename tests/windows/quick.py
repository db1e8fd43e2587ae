"""A pytest plugin that keeps tests/windows/run within minutes, as Wine starts processes slowly.

It runs the `fast` tests and those in quick.txt, and counts the others as left out.
"""

from pathlib import Path

import pytest

from tests.support.left_out import LABELS, Entry

REASON = f"{LABELS['wine']}: There is no time for it. `tests/windows/run --all` tries it."
CHOSEN = [
    Entry([], "", line)
    for line in Path(__file__).with_name("quick.txt").read_text(encoding="utf-8").splitlines()
    if line.startswith("tests/")
]


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    for item in items:
        is_settled = item.get_closest_marker("fast") or item.get_closest_marker("skip")
        if not (is_settled or any(one.covers(item.nodeid) for one in CHOSEN)):
            item.add_marker(pytest.mark.skip(reason=REASON))
