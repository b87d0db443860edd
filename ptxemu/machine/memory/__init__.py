"""From a thread's address to host memory. Start with `access`, which says what a load and a store mean.

`windows` checks and translates addresses, `updates` carries out atomics, and `staleness` is the memory model under a
seed. `shortcuts`, `patterns`, `gathers`, `interleaved`, `float_sums` and `ordered_sums` only make those quicker.
"""
