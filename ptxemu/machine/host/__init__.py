"""The Python side of a launch: setting it up, sharing it among host threads, and what is too rare to compile.

An `execution` has a `worker` for each host thread, which runs the clusters that it keeps as `residents`.
"""
