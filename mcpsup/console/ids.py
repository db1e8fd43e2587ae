"""Numbers for what a page refers to."""

import itertools
import time
from collections.abc import Iterator


def fresh_ids() -> Iterator[int]:
    """A page can outlive its console, so the next console must not use the same numbers."""
    return itertools.count(time.time_ns() // 1000)  # which JavaScript still holds exactly
