"""The sanitizer's rules for a whole program. `listener.py` sends each event to the rules that it concerns.

| The rule | Is in |
|---|---|
| What comes before what | `order.py` |
| Who has touched which bytes | `history.py` |
| Operations that nothing orders share no byte that one of them writes | `races.py` |
| Nor does the host, until it has waited | `hazards.py`, `guards.py`, `snapshots.py`, `system_calls.py` |
| What was never written does not reach the host | `unwritten.py`, `padding.py` |
| Nor does a kernel use it, in memory that the host shares | `shared_values.py` |
| An allocation is freed once, and used only within its bounds and its life | `lifetimes.py` |
"""
