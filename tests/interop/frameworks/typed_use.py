"""Only for mypy: what mcpsup returns is what these packages declare that they take."""

import agents
import anthropic
import openai
import pydantic_ai
from google.adk.agents import LlmAgent
from langchain.agents import create_agent

import mcpsup.aio
from mcpsup import adapters


def definitions(box: mcpsup.aio.Toolbox) -> None:
    client = openai.OpenAI()
    client.chat.completions.create(model="m", messages=[], tools=box.definitions("openai"))
    client.responses.create(model="m", input="", tools=box.definitions("openai-responses"))
    anthropic.Anthropic().messages.create(
        model="m", max_tokens=1, messages=[], tools=box.definitions("anthropic")
    )


def frameworks(box: mcpsup.aio.Toolbox) -> None:
    pydantic_ai.Agent("m", toolsets=[adapters.pydantic_ai.toolset(box)])
    create_agent(
        "m", adapters.langchain.tools(box), middleware=[adapters.langchain.middleware(box)]
    )
    agents.Agent(name="a", mcp_servers=[adapters.openai_agents.server(box)])
    LlmAgent(name="a", tools=[adapters.adk.toolset(box)])
