"""In-memory MCP servers that fail on request, for testing an agent's failure handling."""

from mcpsup.testing.server import Server, config

__all__ = ["Server", "config"]
