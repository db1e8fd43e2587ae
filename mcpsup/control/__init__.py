"""Reaching a running mcpsup over its Unix socket, and sharing one as a daemon."""
