"""The sanitizer's quick way: it proves a launch clean, in fused code and on all cores, or else gives up.

It never reports anything. At the first thing that it cannot prove harmless it raises a `Suspicion`, and `runner.py`
takes the launch back and gives it to the exact sanitizer. So it may suspect what is right, but must never pass what
the exact sanitizer would report or warn of. `runtime/duties.py` goes through those reports one by one.

Start with `stamps.py`, which has the idea, and then `observer.py` and `hooks.py`. What `proxy_hooks.py` leads to
is only for programs with `wgmma`, mbarriers or bulk copies.
"""
