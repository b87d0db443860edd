"""The way into the program's process: its memory, and its threads."""
