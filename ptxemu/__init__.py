"""A functional emulator of NVIDIA PTX."""

from ptxemu.errors import AssemblyError, Error, KernelFault, LaunchError, UnsupportedError
from ptxemu.launch.arrays import Pointer
from ptxemu.launch.evaluation import evaluate
from ptxemu.launch.kernel import Kernel, Result
from ptxemu.launch.module import Module, assemble, load
from ptxemu.launch.tensor_map import TensorMap

__all__ = [
    "AssemblyError",
    "Error",
    "Kernel",
    "KernelFault",
    "LaunchError",
    "Module",
    "Pointer",
    "Result",
    "TensorMap",
    "UnsupportedError",
    "assemble",
    "evaluate",
    "load",
]
