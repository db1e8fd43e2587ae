"""Serving many clients on the network."""
