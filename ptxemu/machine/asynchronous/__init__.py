"""Work that goes on behind the threads' backs. All of it lands as late as the rules allow.

There are three queues: `copies` for `cp.async`, `transfers` for bulk copies and TMA, and `warpgroups` for `wgmma`.
Transfers report to `mbarriers`. TMA cuts `boxes` from the tensors that `tensor_maps` describe.
"""
