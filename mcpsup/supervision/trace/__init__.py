"""Copying the messages of connections while someone watches. Nothing else imports this."""
