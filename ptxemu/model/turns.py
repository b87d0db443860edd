"""How long warps and clusters run before others get a chance, and why native code comes back to Python."""

import enum

TURN_FUEL = 1024
"""How many backward branches a warp may take before the next warp runs."""
POLL_FUEL = 32
"""What a poll costs, so that a turn of polling is shorter than a turn of computing."""

FIRST_PATIENCE = 64
"""After this many rounds of polling global memory, a cluster is probably waiting for another one."""
# Among clusters that take turns, one that only polls gives way soon. One that also signals is getting somewhere, and
# may hold a lock that all the others want, so each signal buys it more rounds, up to a limit.
SHORT_PATIENCE = 8
LONGEST_PATIENCE = 1024


class Halt(enum.IntEnum):
    """Why native code returned. Whatever the reason, calling it again carries on."""

    FINISHED = enum.auto()  # no cluster is left to start
    PAUSED = enum.auto()  # `pause_at` is reached, and the warp at `cursor` is about to run an instruction
    WAITING = enum.auto()  # between two rounds: other clusters should get a chance
    STUCK = enum.auto()  # no warp can run
