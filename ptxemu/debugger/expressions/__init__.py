"""C expressions, worked out for all the lanes of a path at once."""
