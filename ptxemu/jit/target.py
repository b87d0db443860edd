"""The CPU that code is compiled for: the host's, or the one that `PTXEMU_CPU` names."""

import functools
import os

import llvmlite.binding as llvm

from ptxemu.base.errors import LaunchError

# The features that emitting code asks about, for each level of x86-64 that can be named.
_LEVELS = {
    "x86-64": (),
    "x86-64-v2": (),
    "x86-64-v3": ("avx2", "f16c", "fma"),
    "x86-64-v4": ("avx2", "f16c", "fma", "avx512f", "avx512bw"),
}


@functools.cache
def triple() -> str:
    """LLVM's name for the architecture and the operating system. All else that depends on them is derived from it."""
    return str(llvm.get_process_triple())


@functools.cache
def cpu() -> tuple[str, str]:
    """LLVM's name for the CPU, and its feature string."""
    try:
        host = llvm.get_host_cpu_features()
    except RuntimeError:  # On some systems LLVM cannot tell, and goes by the CPU's name.
        host = llvm.FeatureMap()
    if not (level := os.environ.get("PTXEMU_CPU")):
        return llvm.get_host_cpu_name(), host.flatten()
    if not is_x86() or level not in _LEVELS or not all(host.get(feature) for feature in _LEVELS[level]):
        raise LaunchError(f"PTXEMU_CPU is {level!r}", hint=f"name one that this CPU can run, of {', '.join(_LEVELS)}")
    return level, ",".join(f"+{feature}" for feature in _LEVELS[level])


@functools.cache
def has(feature: str) -> bool:
    return f"+{feature}" in cpu()[1].split(",")


def is_x86() -> bool:
    return triple().startswith("x86_64")


def is_arm() -> bool:
    return triple().startswith(("aarch64", "arm64"))


def is_windows() -> bool:
    return "windows" in triple()


def has_masked_stores() -> bool:
    """AVX2 has some too, but they are slow on AMD's CPUs."""
    return has("avx512bw")


def permute_width() -> int:
    """How many 32-bit words one instruction can permute by run-time indices; 0 if there is no such instruction."""
    return 16 if has("avx512f") else 8 if has("avx2") else 0
