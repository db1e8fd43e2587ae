import asyncio
import os
import sys

import pytest

import mcpsup.aio
from tests.interop.frameworks import shop_server
from tests.interop.frameworks.scripted_model import Model

# Before any framework is imported: none may report to its makers.
os.environ |= {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "GOOGLE_GENAI_USE_VERTEXAI": "false",
}


@pytest.fixture
def model(remote, monkeypatch):
    remote.usual = model = Model()
    for name in ("OPENAI_BASE_URL", "GOOGLE_GEMINI_BASE_URL"):
        monkeypatch.setenv(name, remote.base)
    for name in ("OPENAI_API_KEY", "GOOGLE_API_KEY"):
        monkeypatch.setenv(name, "scripted")
    return model


@pytest.fixture
def shop(bench):
    """The config entry of the server "a", whose journal `bench` reads."""
    journal = str(bench.folder / "a.journal")
    return {"command": sys.executable, "args": ["-S", shop_server.__file__, journal]}


@pytest.fixture
def play(shop):
    """Runs an async function of a toolbox, under asyncio."""

    def play(scene, **options):
        async def main():
            async with mcpsup.aio.open_supervisor({"mcpServers": {"a": shop}}) as sup:
                return await scene(sup.toolbox(**options))

        return asyncio.run(main())

    return play
