"""Spans and durations by OpenTelemetry's conventions for MCP.

This uses only OpenTelemetry's API, and is imported only when something records. A sidecar's SDK
is set up in `control/otel/`; the library's is its host's.
"""
