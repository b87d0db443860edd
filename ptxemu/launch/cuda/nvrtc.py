"""NVIDIA's run-time compiler, and the headers that come with it in NVIDIA's wheels."""

import ctypes
import importlib.metadata
import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ptxemu.base.errors import AssemblyError, LaunchError
from ptxemu.launch.cuda.headers import STAND_INS

_WHEELS = (
    "nvidia-cuda-nvrtc",
    "nvidia-cuda-runtime",
    "nvidia-cuda-crt",
    "nvidia-cuda-cccl",
    "cuda-bindings",
    "pycxxfilt",
)
_OLDEST_ARCHITECTURE = 75
_LIBRARY_VARIABLE = re.compile(r"^[.\w ]*\.global [.\w ]* (_ZN\w*?4cuda\w+).*;\n", re.MULTILINE)


class Output(NamedTuple):
    """`symbols` are the mangled names of the instances that were asked for."""

    ptx: str
    log: str
    symbols: list[str]


class Toolkit:
    """The wheels are looked for by name, so that a CUDA toolkit on the machine is never used in their place."""

    def __init__(self) -> None:
        try:
            wheels = [importlib.metadata.distribution(name) for name in _WHEELS]
        except importlib.metadata.PackageNotFoundError as error:
            hint = 'in the folder of ptxemu\'s source, run `pip install ".[cuda]"`'
            message = f"compiling CUDA C++ needs the `cuda` extra, and `{error.name}` is not installed"
            raise LaunchError(message, hint=hint) from None
        self.versions = [wheel.version for wheel in wheels]
        self._compiler = wheels[0]
        root = f"nvidia/cu{wheels[0].version.partition('.')[0]}/include"
        folders = dict.fromkeys(str(wheel.locate_file(root + each)) for wheel in wheels for each in ("", "/cccl"))
        self._includes = [f"--include-path={folder}" for folder in folders if os.path.isdir(folder)]

    def options(self, architecture: int) -> list[str]:
        """From Hopper on, the target with an `a` adds what only that chip has, such as `wgmma`."""
        if architecture < _OLDEST_ARCHITECTURE:
            raise LaunchError(f"CUDA 13 cannot compile for sm_{architecture}", limit="chip")
        target = f"compute_{architecture}{'a' * (architecture >= 90)}"
        return [f"--gpu-architecture={target}", "--generate-line-info", "--std=c++20", *self._includes]

    def compile(self, text: str, path: Path, options: Sequence[str], instances: Sequence[str]) -> Output:
        self._load_compiler()
        from cuda.bindings import nvrtc

        names, contents = _encoded(list(STAND_INS)), _encoded(list(STAND_INS.values()))
        program = _checked(nvrtc.nvrtcCreateProgram(text.encode(), os.fsencode(path), len(names), contents, names))
        try:
            for instance in _encoded(instances):
                _checked(nvrtc.nvrtcAddNameExpression(program, instance))
            (status,) = nvrtc.nvrtcCompileProgram(program, len(options), _encoded(options))
            log = _fetch(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog).strip()
            if status:
                raise _rejection(log or status.name)
            symbols = [_checked(nvrtc.nvrtcGetLoweredName(program, each)).decode() for each in _encoded(instances)]
            ptx = _fetch(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
            return Output(_without_unused_constants(ptx), log, symbols)
        finally:
            nvrtc.nvrtcDestroyProgram(program)

    def _load_compiler(self) -> None:
        """The bindings take a library that is already loaded, and would otherwise search the machine."""
        for file in self._compiler.files or ():
            if re.fullmatch(r"libnvrtc\.so\.\d+|nvrtc64_\d+_\d+\.dll", file.name):
                try:
                    ctypes.CDLL(str(file.locate()))
                except OSError as error:
                    raise LaunchError(f"NVRTC could not be loaded: {error}") from None


def _without_unused_constants(ptx: str) -> str:
    """NVRTC keeps libcu++'s hundreds of `constexpr` members as variables, and each would cost every launch time."""
    uses = Counter(re.findall(r"\b_ZN\w+", ptx))
    return _LIBRARY_VARIABLE.sub(lambda match: match[0] if uses[match[1]] > 1 else "", ptx)


def _rejection(log: str) -> AssemblyError:
    hint = None
    if "JIT mode" in log or "could not open source file" in log or "cannot open source file" in log:
        hint = "NVRTC compiles device code alone: put host code and its headers inside `#ifndef __CUDACC_RTC__`"
    return AssemblyError(f"NVRTC could not compile it:\n{log}", hint=hint)


def _fetch(program: Any, get_size: Any, get: Any) -> str:
    buffer = bytearray(_checked(get_size(program)))
    _checked(get(program, buffer))
    return buffer.rstrip(b"\0").decode(errors="replace")


def _checked(answer: Sequence[Any]) -> Any:
    """Every call returns a status, and then its result if it has one."""
    if answer[0]:
        raise LaunchError(f"NVRTC failed with {answer[0].name}")
    return answer[-1]


def _encoded(words: Sequence[str]) -> list[bytes]:
    return [os.fsencode(word) for word in words]
