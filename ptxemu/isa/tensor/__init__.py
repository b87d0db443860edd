"""The Tensor Core instructions.

`layouts`, `products` and `descriptors` emit no code: they say where each element of each operand is. `tiles` moves
fragments into one common order, `multiplier` multiplies them, and `block_sum` is the floating-point arithmetic.
"""

from ptxemu.isa.tensor import matrix_moves, mma, tcgen05, wgmma, wmma

__all__ = ["matrix_moves", "mma", "tcgen05", "wgmma", "wmma"]
