"""Finds races, uninitialised values, asynchronous hazards and misuse of convergence. Start at `observer.py`."""
