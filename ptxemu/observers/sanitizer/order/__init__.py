"""Which accesses come before which, and the races that are left."""
