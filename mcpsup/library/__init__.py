"""The library that hosts import."""
