"""The filter's Python: what it reads from a program's text, and the memory behind its records."""
