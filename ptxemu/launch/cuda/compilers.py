"""The choice of a compiler: NVRTC if it can take the file, since that is quicker and needs no g++."""

import contextlib
import re

from ptxemu.base.errors import AssemblyError, LaunchError
from ptxemu.launch.cuda import nvcc, nvrtc
from ptxemu.launch.cuda.job import CompileJob, CompilerOutput
from ptxemu.launch.cuda.results import remembered

# How NVRTC complains of host code, of a host's header, and of what the stand-ins for those lack.
_NEEDS_A_HOST = re.compile(r'JIT mode|open source file|namespace "std" has no member')


def compile_ptx(job: CompileJob, *, by_nvcc: bool = False) -> CompilerOutput:
    """`by_nvcc` is for a file that is known to need it."""

    def make() -> tuple[CompilerOutput, tuple[str, ...]]:
        output = nvcc.compile_ptx(job) if by_nvcc else _by_either(job)
        return output._replace(files=()), output.files

    makers = [nvrtc.identity(), by_nvcc]
    with contextlib.suppress(LaunchError):
        makers.append(nvcc.identity())
    return CompilerOutput(*remembered(job, makers, make))


def _by_either(job: CompileJob) -> CompilerOutput:
    """Errors are nvcc's if it is there: NVRTC's would bury a slip among complaints about host code."""
    try:
        return nvrtc.compile_ptx(job)
    except AssemblyError as error:
        refusal: AssemblyError | LaunchError = error
    try:
        nvcc.identity()
    except LaunchError as absence:
        refusal = _without_nvcc(refusal.message, absence)
    else:
        try:
            return nvcc.compile_ptx(job)
        except AssemblyError as error:
            refusal = error
    # A file that was written for NVRTC may define for itself, and otherwise, the names that nvcc provides.
    with contextlib.suppress(AssemblyError):
        return nvrtc.compile_ptx(job, with_prelude=False)
    raise refusal


def _without_nvcc(complaint: str, absence: LaunchError) -> AssemblyError | LaunchError:
    if _NEEDS_A_HOST.search(complaint):
        first = "\n".join(complaint.splitlines()[:2])
        message = f"this file needs nvcc, for its host code or headers; {absence.message}"
        return LaunchError(message, hint=absence.hint, notes=[first])
    return AssemblyError(complaint, notes=[f"nvcc knows more of the C++ library, but was not tried: {absence.message}"])
