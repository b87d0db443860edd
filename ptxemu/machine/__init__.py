"""The GPU's behaviour. Everything here emits code, and nothing here runs during a launch.

Start with `model/state.py`, the records of a running launch, and `warp`, which is what an instruction sees of them.
`handlers` turns an instruction into native code, and `control/scheduler` is the loop that runs that.
"""
