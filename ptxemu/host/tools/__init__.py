"""The tools, for whole programs. Each is a `Listener` that `toolkit.py` gives to every process."""
