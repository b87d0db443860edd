"""Launches as folders, which run by themselves wherever they are sent.

A capture keeps every allocation at its address, so pointers need no finding and no mending, wherever they are stored.
`recording.py` takes it from a launch, `folders.py` writes it, and `manifest.py` is its stored format.
"""
