"""`chaos` with tools that a lock file withholds, or whose arguments are fixed."""


def test_a_withheld_tool_is_refused_with_the_way_to_accept_it(bench):
    (bench.folder / "mcp.lock.json").write_text('{"version": 1, "servers": {}}')
    done = bench.run("chaos", "-c", bench.write(bench.config()), "--call", "a__echo", "{}")
    assert done.returncode == 1 and "mcpsup lock" in done.stderr and bench.calls("echo") == []


def test_a_marker_in_a_fixed_argument_is_an_error_and_not_a_lost_write(bench):
    config = bench.config(toolOverrides={"echo": {"arguments": {"text": "fixed"}}})
    done = bench.run("chaos", "-c", bench.write(config), "--call", "a__echo", '{"text": "{id}"}')
    assert done.returncode == 2 and "toolOverrides fixes" in done.stderr
