"""Where whole programs run. On other systems, the rest of this package cannot even be imported."""

import platform
import sys

from ptxemu.base.errors import UnsupportedError


def check_system() -> None:
    """The stand-ins for NVIDIA's libraries are ELF files of x86-64 code."""
    if sys.platform != "linux" or platform.machine() != "x86_64":
        hint = "they need Linux or WSL, on x86-64; a kernel can be launched by itself on any system"
        raise UnsupportedError("whole programs on this system", hint=hint)
