"""An `aio` toolbox as the tools of an agent framework, with one module for each framework.

A module imports its framework only when one of its functions is called.
"""

from mcpsup.adapters import adk, langchain, openai_agents, pydantic_ai

__all__ = ["adk", "langchain", "openai_agents", "pydantic_ai"]
