"""Setting up OpenTelemetry's SDK for a sidecar or a daemon. The library never does that."""
