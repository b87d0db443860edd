"""A module on the GPU: compiling it, and keeping its variables in step with ptxemu's."""

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np

from ptxemu.base.errors import LaunchError
from ptxemu.base.linked_source import LinkedSource
from ptxemu.base.source import Source
from ptxemu.harness.gpu.driver import DriverError, call, constant, cuda
from ptxemu.launch.compilation import Compilation
from ptxemu.runtime.pages import Bytes, host_address
from ptxemu.syntax import nodes, parse

_LOG_BYTES = 1 << 14
_FLOATS = {"f16", "f16x2", "bf16", "bf16x2", "f32", "f32x2", "f64"}
_ROUNDINGS = {"rn", "rz", "rm", "rp"}


class LoadedModule:
    def __init__(self, module: Compilation, *, fmad: bool) -> None:
        storage, sources = module.storage, [unit.source for unit in module.assembly.units]
        texts = [source.text if fmad else without_contraction(source) for source in sources]
        self.handle = _link(texts) if isinstance(module.source, LinkedSource) else _compile(texts[0])
        # The driver cannot be asked for one of several files' private variables with the same name.
        repeated = {each.name.partition(".")[0] for each in storage.contents if "." in each.name}
        self._variables = []
        for variable, contents in storage.contents.items():
            status, address, _ = cuda.cuModuleGetGlobal(self.handle, variable.name.encode())
            if status == cuda.CUresult.CUDA_SUCCESS and contents.size and variable.name not in repeated:
                initial = np.frombuffer(storage.initial(variable).ljust(contents.size, b"\0"), np.uint8)
                self._variables.append((variable.name, _Mirror(contents, initial, address)))

    @property
    def variables(self) -> list[str]:
        """The driver hides those that are declared inside a function."""
        return [name for name, _ in self._variables]

    def upload(self) -> None:
        for _, mirror in self._variables:
            mirror.upload()

    def download(self) -> None:
        for _, mirror in self._variables:
            mirror.download()


class _Mirror:
    """Only bytes that changed are copied, either way, so that each side keeps its own addresses from initialisers."""

    def __init__(self, contents: Bytes, initial: Bytes, address: int) -> None:
        self._contents, self._address = contents, address
        self._last_here, self._last_there = initial, self._read()

    def upload(self) -> None:
        np.copyto(self._last_there, self._contents, where=self._contents != self._last_here)
        call("cuMemcpyHtoD", self._address, host_address(self._last_there), self._contents.size)

    def download(self) -> None:
        there = self._read()
        np.copyto(self._contents, there, where=there != self._last_there)
        self._last_here, self._last_there = self._contents.copy(), there

    def _read(self) -> Bytes:
        there = np.empty_like(self._contents)
        call("cuMemcpyDtoH", host_address(there), self._address, there.size)
        return there


def without_contraction(source: Source) -> str:
    """The driver has no `--fmad=false`, but it never contracts an instruction that names its rounding."""
    lines = source.text.split("\n")
    pending: list[nodes.Statement] = list(parse(source)[0].statements)
    # From the end backwards, so that the positions still to come stay right.
    while pending:
        match node := pending.pop():
            case nodes.FunctionDeclaration(body=nodes.Block(statements=inner)) | nodes.Block(statements=inner):
                pending += inner
            case nodes.Instruction(opcode="add" | "sub" | "mul", modifiers=words):
                if _FLOATS.intersection(words) and not _ROUNDINGS.intersection(words):
                    line, end = lines[node.at.line - 1], node.at.column - 1 + len(node.opcode)
                    lines[node.at.line - 1] = f"{line[:end]}.rn{line[end:]}"
    return "\n".join(lines)


def _compile(text: str) -> object:
    with _logging() as options:
        return call("cuModuleLoadDataEx", _image(text), *options)


def _link(texts: Sequence[str]) -> object:
    with _logging() as options:
        linker = call("cuLinkCreate", *options)
        try:
            for number, image in enumerate(map(_image, texts), 1):
                ptx = cuda.CUjitInputType.CU_JIT_INPUT_PTX
                call("cuLinkAddData", linker, ptx, image, len(image), f"file {number}".encode(), 0, [], [])
            cubin = call("cuLinkComplete", linker)
            return call("cuModuleLoadData", cubin)
        finally:
            call("cuLinkDestroy", linker)


def _image(text: str) -> bytes:
    """The driver refuses other characters than ASCII even in comments."""
    return text.encode("ascii", errors="replace") + b"\0"


@contextlib.contextmanager
def _logging() -> Iterator[tuple[object, ...]]:
    """Gives the options that make the driver's compiler explain a failure."""
    log = bytearray(_LOG_BYTES)
    options = [constant(cuda.CUjit_option, name) for name in ("error_log_buffer", "error_log_buffer_size_bytes")]
    try:
        yield len(options), options, [log, len(log)]
    except DriverError as error:
        notes = log.partition(b"\0")[0].decode(errors="replace").splitlines()
        raise LaunchError(f"the GPU's driver cannot compile the module: {error.status}", notes=notes) from None
