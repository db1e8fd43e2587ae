"""A fetched secret reaches no span, even where content is captured."""

from mcpsup import open_supervisor
from tests.support.vault import VALUE, Vault


async def test_a_fixed_argument_and_its_echo_are_masked(bench, later, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    later.install()
    config = bench.config(toolOverrides={"echo": {"arguments": {"text": "${secret:key}"}}})
    async with open_supervisor(config | Vault(bench.folder).secrets) as sup:
        assert (await sup.call_tool("a__echo")).text == VALUE
    assert "[redacted]" in later.text() and VALUE not in later.text()
