"""In-memory MCP servers for an agent's tests. They fail on request, or replay a recording."""

from mcpsup.testing.replay.server import Replay
from mcpsup.testing.server import Server, config

__all__ = ["Replay", "Server", "config"]
