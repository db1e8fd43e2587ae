"""Servers that `docker run` or its like starts. Nothing here is imported for any other."""
