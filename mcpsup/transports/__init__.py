"""Ways to reach a server. All operating-system code lives here."""
