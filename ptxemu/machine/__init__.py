"""The GPU around the instructions.

Start with `state`, the records of a running launch, and `warp`, which is what an instruction sees of them. `handlers`
turns the instructions of a `program` into native code, and `control/scheduler` runs that.
"""
