"""NVIDIA's wheels. They are looked for by name, so that a CUDA toolkit on the machine is never used in their place."""

import importlib.metadata
from pathlib import Path

from ptxemu.base.errors import LaunchError

HEADERS = "nvidia-cuda-runtime", "nvidia-cuda-crt", "nvidia-cuda-cccl"


def wheel(name: str) -> importlib.metadata.Distribution:
    try:
        return importlib.metadata.distribution(name)
    except importlib.metadata.PackageNotFoundError:
        hint = 'in the folder of ptxemu\'s source, run `pip install ".[cuda]"`'
        message = f"compiling CUDA C++ needs the `cuda` extra, and `{name}` is not installed"
        raise LaunchError(message, hint=hint) from None


def root_of(name: str) -> Path:
    """The folder with its `bin`, `include` and `lib`."""
    found = wheel(name)
    return Path(str(found.locate_file(f"nvidia/cu{found.version.partition('.')[0]}")))
