"""A launch's memory, and the Python that native code calls. Nothing here emits code."""
