"""Finding a server that is hung, or alive but broken."""
