"""The checks of `tcgen05`: `hazards` between its asynchronous accesses, and `undefined` bits in tensor memory."""
