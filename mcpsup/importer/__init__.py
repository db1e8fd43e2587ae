"""Moving servers from other hosts' configs into a native one, and back."""
