"""Serving MCP clients."""
