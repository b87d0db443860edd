"""Which of a module's kernels a C++ name means."""

from collections.abc import Iterable

from ptxemu.base.demangling import Signature, matching
from ptxemu.base.errors import LaunchError


def find_signature(name: str, kernels: Iterable[Signature]) -> str | None:
    """The symbol of the one kernel that a name means, if it means any."""
    found = matching(name, kernels)
    if len(found) > 1:
        raise LaunchError(f"`{name}` could be {len(found)} kernels", notes=[f"it could be {each}" for each in found])
    return found[0].symbol if found else None
