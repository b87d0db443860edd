"""Where a value came from. It is found by running the launch again, so nothing need be kept of the first run.

| File | Its job |
|---|---|
| `records.py`, `recorder.py`, `pages.py` | They write down one *epoch* of a replay: a bounded run of its steps |
| `epochs.py`, `history.py` | The last write to a register or to memory before some time, in whichever epoch that is |
| `causes.py`, `memory_causes.py`, `probe.py` | One step back, by what the instruction declares |
| `fragments.py`, `tensor_memory.py` | The same for whole matrices, by their layouts |
| `trails.py`, `folds.py` | Many steps back: through moves, along a NaN, and over an accumulation |
| `tree.py`, `wording.py`, `atlas.py` | The answer, in the user's words |
| `nans.py`, `nan_hooks.py`, `nan_cases.py` | The check `nan`, which asks the same of each NaN that is stored |
"""
