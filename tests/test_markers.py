"""The marker `fast`, which tests/conftest.py gives and enforces."""

import os

import pytest
import trio


@pytest.mark.parametrize("way", ["trio", "system", "fork"])
async def test_a_fast_test_cannot_start_a_process(way, refused_starts):
    with pytest.raises(RuntimeError, match="bench"):
        if way == "trio":
            await trio.run_process(["true"])
        elif way == "system":
            await trio.to_thread.run_sync(os.system, "true")
        else:
            os.fork() or os._exit(0)
    assert len(refused_starts) == 1
    refused_starts.clear()  # or the test would fail at its end, though the error was caught


def test_a_test_with_the_bench_is_not_fast(bench, request):
    assert request.node.get_closest_marker("fast") is None
