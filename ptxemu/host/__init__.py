"""Runs whole CUDA programs, as their GPU and their driver.

`libraries/` writes stand-ins for NVIDIA's libraries, in which every function only forwards its call. `link/` is our
end of that. `api/` declares each function beside its meaning, in terms of `core/`, which is the driver proper.
"""
