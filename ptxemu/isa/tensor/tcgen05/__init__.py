"""`tcgen05`, the Tensor Core instructions of sm_100. One thread issues a whole product, into tensor memory.

| File | Its job |
|---|---|
| `management.py` | Allocation, commits, waits and fences |
| `moves.py` | `ld`, `st` and `cp` |
| `mma.py` | The declarations of `tcgen05.mma`, and what it checks as it is issued |
| `recipes.py`, `landing.py` | What an instruction descriptor asks for, as a record and the code that carries it out |
| `operands.py`, `shared_operands.py` | The checks of their operands in tensor memory, and in shared memory |
| `layouts.py`, `instruction_descriptors.py` | They emit no code: where each element is, and what each field means |
| `elements.py` | Those two together, for the debugger, `why` and `ptxemu layout` |
"""

from ptxemu.isa.tensor.tcgen05 import management, mma, moves

__all__ = ["management", "mma", "moves"]
