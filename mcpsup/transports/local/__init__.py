"""Servers that are our child processes."""
