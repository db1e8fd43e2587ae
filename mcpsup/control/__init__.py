"""Reaching a running mcpsup over its Unix socket."""
