"""Ways to reach a server, each with proof of which messages it has read."""
