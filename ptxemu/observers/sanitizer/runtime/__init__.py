"""The sanitizer's memory, and the Python that its native code calls. Nothing here emits code."""
