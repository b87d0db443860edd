"""The profile: what each line of a kernel did, and what its memory accesses cost."""
