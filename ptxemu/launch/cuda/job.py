"""What a compiler is asked for, and what it gives back."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ptxemu.base.errors import LaunchError
from ptxemu.launch.compile_options import CompileOptions
from ptxemu.model.chips import H100

_OLDEST_ARCHITECTURE = 75


@dataclass(frozen=True)
class CompileJob:
    """`path` is absolute, and need not exist. `instances` are templates that are asked for by name."""

    text: str
    path: Path
    options: CompileOptions
    architecture: int = H100.architecture
    instances: tuple[str, ...] = ()
    relocatable: bool = False
    needs_code: bool = True
    """If not, only the symbols of the instances matter."""


class CompilerOutput(NamedTuple):
    """`symbols` are the mangled names of the job's instances. `files` are those that nvcc read."""

    ptx: str
    log: str
    symbols: list[str]
    by_nvcc: bool = False
    files: tuple[str, ...] = ()


def virtual_target(architecture: int) -> str:
    """From Hopper on, the target with an `a` adds what only that chip has, such as `wgmma`."""
    if architecture < _OLDEST_ARCHITECTURE:
        raise LaunchError(f"CUDA 13 cannot compile for sm_{architecture}", limit="chip")
    return f"compute_{architecture}{'a' * (architecture >= 90)}"
