"""Compiles a program, and drives it on the host's threads. Start with `runner`."""
