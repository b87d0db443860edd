"""What to tell someone who lacks an optional part. The systems are those of the markers in `pyproject.toml`."""

import sys
from typing import Literal

Extra = Literal["cuda", "gpu", "testing", "triton"]

_NOT_TO_BE_HAD: dict[tuple[Extra, str], str] = {
    ("cuda", "darwin"): "NVIDIA has no compiler for macOS: use a Linux container, or bring PTX from `nvcc -ptx`",
    ("gpu", "darwin"): "NVIDIA has no driver for macOS: run this on the machine with the GPU",
    ("triton", "darwin"): "Triton has no build for macOS: use a Linux container",
    ("triton", "win32"): "Triton has no build for Windows: use WSL",
}


def how_to_install(extra: Extra) -> str:
    return _NOT_TO_BE_HAD.get(
        (extra, sys.platform), f'in the folder of ptxemu\'s source, run `pip install ".[{extra}]"`'
    )
