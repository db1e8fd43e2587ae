"""OAuth: getting, keeping and refreshing tokens for remote servers."""
