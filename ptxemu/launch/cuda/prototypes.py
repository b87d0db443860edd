"""The types of a kernel's parameters, with every typedef and macro resolved, as only the compiler can."""

from dataclasses import replace

from ptxemu.base.demangling import listed_types, signature_of
from ptxemu.base.errors import AssemblyError, LaunchError
from ptxemu.launch.cuda import compilers
from ptxemu.launch.cuda.job import CompileJob
from ptxemu.launch.cuda.results import remembered

# The symbol of an instance of this spells out the type that it is given.
_PROBE = "\n\ntemplate <class Kernel> __global__ void ptxemu_prototype() {}\n"


def parameter_types(job: CompileJob, kernel: str, *, by_nvcc: bool) -> tuple[str, ...]:
    """None are known if the name does not find one kernel from the end of the file."""
    instance = f"ptxemu_prototype<decltype(&{kernel})>"
    probe = replace(job, text=job.text + _PROBE, instances=(instance,), needs_code=False)

    def ask() -> tuple[str, tuple[str, ...]]:
        """A failure is remembered too, as it takes both compilers' time."""
        try:
            return compilers.compile_ptx(probe, by_nvcc=by_nvcc).symbols[0], ()
        except AssemblyError:
            return "", ()

    try:
        symbol = remembered(probe, "prototype", ask)
    except LaunchError:  # A module may have been sent to a process with no compiler.
        return ()
    return listed_types(signature_of(symbol).arguments.removeprefix("<void (*)").removesuffix(">"))
