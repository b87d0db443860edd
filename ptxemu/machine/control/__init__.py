"""Which threads run next, and who waits for whom.

`scheduler` gives warps their turns. Within a warp, lanes part and rejoin in `divergence` and `calls`, and wait for each
other in `rendezvous`. The warps of a block wait at `barriers`, and blocks in `clusters`.
"""
