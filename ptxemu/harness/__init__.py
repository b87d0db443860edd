"""Launches that are written as options or comments, run here or on a GPU, and compared."""
