"""Records and constants that both emitted code and running Python read, and what follows from a program's text."""
