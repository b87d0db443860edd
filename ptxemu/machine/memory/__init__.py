"""From a thread's address to host memory.

`spaces` lays the addresses out, `allocations` and `heap` put memory behind them, and `access` checks each use.
"""
