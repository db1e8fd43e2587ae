"""Injecting faults under load, and judging what comes of them."""
