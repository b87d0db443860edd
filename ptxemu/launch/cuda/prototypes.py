"""The types of a kernel's parameters, with every typedef and macro resolved."""

import itertools
import re
from dataclasses import replace
from pathlib import Path

from ptxemu.base.data_model import HOST_LONG_BITS
from ptxemu.base.demangling import listed_types, signature_of
from ptxemu.base.errors import AssemblyError, LaunchError
from ptxemu.launch.cuda import compilers
from ptxemu.launch.cuda.headers import local_headers
from ptxemu.launch.cuda.job import CompileJob
from ptxemu.launch.cuda.names import code_of, qualified_name
from ptxemu.launch.cuda.results import remembered

# The symbol of an instance of this spells out the type that it is given.
_PROBE = "\n\ntemplate <class Kernel> __global__ void ptxemu_prototype() {}\n"

_INT64 = "long" if HOST_LONG_BITS == 64 else "long long"
_PLAIN_TYPES = {
    **{name: name for name in ("void", "bool", "char", "short", "int", "long", "long long", "float", "double")},
    **{name: name for name in ("unsigned char", "unsigned int", "unsigned long long", "__half", "__nv_bfloat16")},
    "unsigned": "unsigned int", "size_t": f"unsigned {_INT64}", "half": "__half", "nv_bfloat16": "__nv_bfloat16",
    "uint8_t": "unsigned char", "int32_t": "int", "uint32_t": "unsigned int", "int64_t": _INT64,
    "uint64_t": f"unsigned {_INT64}", "float4": "float4",
}  # fmt: skip
_PLAIN_PARAMETER = re.compile(r"(const )?([\w ]+?)( \*)?(?: __restrict(?:__)?)? (\w+)")


def parameter_types(job: CompileJob, kernel: str, *, by_nvcc: bool) -> tuple[str, ...]:
    """Asking the compiler takes about as long as compiling did, so that is left for what the text does not settle."""
    return _as_written(job, kernel) or _as_compiled(job, kernel, by_nvcc)


def _as_written(job: CompileJob, kernel: str) -> tuple[str, ...]:
    """Only if it has one definition, all in well-known types, to which nothing of the user's gives another meaning."""
    code, types = code_of(job.text), []
    lists = re.findall(rf"\b{re.escape(kernel)}\s*\(([^(){{}};]*)\)\s*\{{", code)
    if len(lists) != 1 or local_headers(job) != {}:
        return ()
    definitions = re.findall(r"#\s*define\s+(\w+)|\b(?:using|struct|class)\s+(\w+)|\btypedef\b[^;]*?(\w+)\s*;", code)
    redefined = {*map("".join, definitions), *(each.partition("=")[0] for each in job.options.defines)}
    for words in (re.findall(r"\w+|\S", declaration) for declaration in lists[0].split(",")):
        match = _PLAIN_PARAMETER.fullmatch(" ".join(words))
        if not match or match[2] not in _PLAIN_TYPES or match[4] in _PLAIN_TYPES or redefined.intersection(words):
            return ()
        types.append(_PLAIN_TYPES[match[2]] + (" const" * bool(match[1]) + "*") * bool(match[3]))
    return tuple(types)


def _as_compiled(job: CompileJob, kernel: str, by_nvcc: bool) -> tuple[str, ...]:
    """None are known if the name does not find one kernel from the end of the file."""
    headers = (Path(each).read_text("utf-8", "replace") for each in local_headers(job) or ())
    names = (qualified_name(kernel, text) for text in itertools.chain([job.text], headers))
    instance = f"ptxemu_prototype<decltype(&{next(filter(None, names), kernel)})>"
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
