"""Records and constants that both emitted code and running Python read."""
