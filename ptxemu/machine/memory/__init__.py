"""From a thread's address to host memory. Start with `access`, which says what a load and a store mean."""
