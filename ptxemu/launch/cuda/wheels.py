"""NVIDIA's wheels. They are looked for by name, so that a CUDA toolkit on the machine is never used in their place."""

from pathlib import Path
from typing import TYPE_CHECKING

from ptxemu.base.errors import LaunchError
from ptxemu.base.extras import how_to_install

if TYPE_CHECKING:
    from importlib.metadata import Distribution

HEADERS = "nvidia-cuda-runtime", "nvidia-cuda-crt", "nvidia-cuda-cccl"
NVCC = "nvidia-cuda-nvcc"

MIXED_RELEASES = "-DCCCL_DISABLE_CTK_COMPATIBILITY_CHECK"
"""PyTorch holds the runtime's wheel at an older release than nvcc's, and Thrust would refuse that."""

OWN_HEADERS = Path(__file__).with_name("include")
"""For cuBLAS, whose wheel is too large to ask for. NVIDIA's own come first if they are there."""


def wheel(name: str) -> "Distribution":
    import importlib.metadata

    try:
        return importlib.metadata.distribution(name)
    except importlib.metadata.PackageNotFoundError:
        message = f"compiling CUDA C++ needs the `cuda` extra, and `{name}` is not installed"
        raise LaunchError(message, hint=how_to_install("cuda")) from None


def root_of(name: str) -> Path:
    """The folder with its `bin`, `include` and `lib`."""
    found = wheel(name)
    return Path(str(found.locate_file(f"nvidia/cu{found.version.partition('.')[0]}")))


def nvcc_executable() -> Path:
    return root_of(NVCC) / "bin" / "nvcc"


def nvcc_libraries() -> Path:
    """The nvcc of older wheels must be told of this folder, since it looks in `lib64`."""
    return root_of(NVCC) / "lib"
