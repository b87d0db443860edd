"""Python's cycle collector is pure cost while thousands of lasting objects are made, as on import or in assembly."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    was_running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_running:
            gc.enable()


def assume_lasting() -> None:
    """Move every object to the oldest generation, which spares the two collections that it would take to get there."""
    if not gc.get_freeze_count():
        gc.freeze()
        gc.unfreeze()
