"""Servers' tools, as a model API wants them and as a model can read their results."""
