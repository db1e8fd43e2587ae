"""A request's way to an actor, and the gateway through which the sidecar and library send it."""
