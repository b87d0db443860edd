"""The Tensor Core instructions.

`layouts` and `products` are plain data: which thread holds which element, for every shape and type. `tiles` moves
fragments into one common order, `multiplier` multiplies them, and `block_sum` is the floating-point arithmetic.
"""

from ptxemu.isa.tensor import matrix_moves, mma

__all__ = ["matrix_moves", "mma"]
