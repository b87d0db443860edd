"""Work that goes on behind the threads' backs. All of it lands as late as the rules allow.

There are four queues: `copies` for `cp.async`, `transfers` for bulk copies and TMA, `warpgroups` for `wgmma`, and
`tensor_work` for `tcgen05`. Transfers go to `receivers` and report to `mbarriers`, whose `polls` make them land.
TMA checks a box in `clipping`, and moves it in `boxes`.
"""
