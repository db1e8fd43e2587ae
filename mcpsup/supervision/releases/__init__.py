"""Falling back to the last good release of a `uvx` or `npx` server."""
