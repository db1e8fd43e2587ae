"""What needs no framework. tests/interop/frameworks has the tests with the real ones."""

import asyncio
import subprocess
import sys

import pytest

import mcpsup.aio
import mcpsup.sync
from mcpsup import adapters, testing

ADAPTERS = {
    "pydantic-ai-slim": adapters.pydantic_ai.toolset,
    "langchain-core": adapters.langchain.tools,
    "langchain": adapters.langchain.middleware,
    "openai-agents": adapters.openai_agents.server,
    "google-adk": adapters.adk.toolset,
}
MODULES = ("pydantic_ai", "langchain", "langchain_core", "agents", "google")


@pytest.mark.parametrize("package", ADAPTERS)
def test_a_missing_framework_is_named_with_how_to_install_it(package, monkeypatch):
    async def main():
        async with mcpsup.aio.open_supervisor(testing.config({"a": testing.Server()})) as sup:
            with pytest.raises(ImportError, match=f"pip install -U {package}$"):
                ADAPTERS[package](sup.toolbox())

    for module in MODULES:
        monkeypatch.setitem(sys.modules, module, None)
    asyncio.run(main())


@pytest.mark.parametrize("package", ADAPTERS)
def test_another_kind_of_toolbox_is_refused_with_the_right_kind(package):
    with mcpsup.sync.open_supervisor(testing.config({"a": testing.Server()})) as sup:
        for wrong in (sup.toolbox(), sup):
            with pytest.raises(
                TypeError, match=r"not a mcpsup\.sync.*mcpsup\.aio\.open_supervisor"
            ):
                ADAPTERS[package](wrong)


def test_the_library_imports_no_adapter_and_an_adapter_no_framework():
    script = f"""
import sys, mcpsup.aio
assert "mcpsup.adapters" not in sys.modules
sys.modules.update(dict.fromkeys({MODULES}))
import mcpsup.adapters
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
