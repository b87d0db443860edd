"""A real GPU, which takes the same kernels and arguments as the emulator."""

import contextlib
import ctypes
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ptxemu.base import limits
from ptxemu.base.errors import KernelFault, LaunchError
from ptxemu.harness.gpu.descriptors import Descriptors
from ptxemu.harness.gpu.driver import DriverError, call, constant, cuda
from ptxemu.harness.gpu.modules import LoadedModule
from ptxemu.launch import shapes
from ptxemu.launch.arguments import pack_arguments
from ptxemu.launch.compilation import Compilation
from ptxemu.launch.kernel import Kernel, executable_of
from ptxemu.launch.preparation import Options
from ptxemu.launch.shapes import ShapeLike
from ptxemu.model.chips import H100
from ptxemu.model.register_budget import Directives
from ptxemu.runtime.allocations import Allocation
from ptxemu.runtime.pages import host_address

# The driver sets this much aside for every thread that the GPU can hold.
_LARGEST_STACK_BYTES = 8192


class Gpu:
    """The first that the driver shows. After a fault it is of no more use to this process."""

    def __init__(self) -> None:
        try:
            call("cuInit", 0)
            device = call("cuDeviceGet", 0)
        except (DriverError, RuntimeError, OSError) as error:
            cause = error.message if isinstance(error, DriverError) else "NVIDIA's driver cannot be loaded"
            raise LaunchError("no NVIDIA GPU was found", notes=[cause], hint="`ptxemu run` needs none") from None
        call("cuCtxSetCurrent", call("cuDevicePrimaryCtxRetain", device))
        self.name: str = call("cuDeviceGetName", 100, device).partition(b"\0")[0].decode()
        major, minor = (
            call("cuDeviceGetAttribute", constant(cuda.CUdevice_attribute, f"compute_capability_{part}"), device)
            for part in ("major", "minor")
        )
        self.architecture: int = 10 * major + minor
        self._modules: dict[tuple[Compilation, bool], LoadedModule] = {}

    def __str__(self) -> str:
        version = call("cuDriverGetVersion")
        return f"{self.name}, CUDA {version // 1000}.{version % 1000 // 10}"

    def load(self, module: Compilation, *, fmad: bool) -> LoadedModule:
        if (module, fmad) not in self._modules:
            self._modules[module, fmad] = LoadedModule(module, fmad=fmad)
        return self._modules[module, fmad]

    def launch(
        self, kernel: Kernel, grid: ShapeLike, block: ShapeLike, args: Sequence[Any] = (), **keywords: Any
    ) -> str:
        """As calling the kernel does, it changes arrays and variables in place. Returns what the kernel printed.

        It takes the same keywords. Those that only steer the emulator, such as `seed`, mean nothing here.
        """
        executable, options = executable_of(kernel), Options(**keywords)
        module, program = self.load(executable.compilation, fmad=options.fmad), executable.link(fmad=options.fmad)
        function = call("cuModuleGetFunction", module.handle, executable.function.name.encode())
        configuration = _configuration(executable.function.directives, function, grid, block, options)
        stack_bytes = min(max(program.stack_limit, limits.GPU_STACK_BYTES), _LARGEST_STACK_BYTES)
        if stack_bytes > call("cuCtxGetLimit", stack := constant(cuda.CUlimit, "stack_size")):
            call("cuCtxSetLimit", stack, stack_bytes)

        with contextlib.ExitStack() as cleanup:
            placed: list[tuple[Allocation, Any]] = []

            def allocate(allocation: Allocation, _: object) -> int:
                placed.append((allocation, address := call("cuMemAlloc", max(allocation.size, 1))))
                cleanup.callback(cuda.cuMemFree, address)
                return int(address)

            descriptors = Descriptors(cleanup, {each.form.name for each in program.instructions})
            window = pack_arguments(kernel.parameters, args, allocate, descriptors.encode)
            pointers = np.array([host_address(window) + each.offset for each in kernel.parameters] + [0], np.uint64)
            for allocation, address in placed:
                call("cuMemcpyHtoD", address, allocation.host, allocation.size)
            module.upload()
            with _printed() as output:
                call("cuLaunchKernelEx", configuration, function, host_address(pointers), 0)
                try:
                    call("cuCtxSynchronize")
                except DriverError as error:
                    raise KernelFault("gpu", f"on the {self.name}, the kernel ended with {error.status}") from None
            for allocation, address in placed:
                if allocation.writable:
                    call("cuMemcpyDtoH", allocation.host, address, allocation.size)
            descriptors.download()
            module.download()
        return output.decode(errors="replace")


def _configuration(directives: Directives, function: Any, grid: ShapeLike, block: ShapeLike, options: Options) -> Any:
    def allow(name: str, value: int) -> None:
        call("cuFuncSetAttribute", function, constant(cuda.CUfunction_attribute, name), value)

    def attribute(name: str) -> Any:
        attributes.append(cuda.CUlaunchAttribute())
        attributes[-1].id = constant(cuda.CUlaunchAttributeID, name)
        return attributes[-1].value

    configuration, attributes = cuda.CUlaunchConfig(), list[Any]()
    checked = shapes.launch_shapes(grid, block, options.cluster, directives, H100)
    # Under `.blocksareclusters` the driver, too, takes a grid of clusters.
    configuration.gridDimX, configuration.gridDimY, configuration.gridDimZ = shapes.grid_shape(grid)
    configuration.blockDimX, configuration.blockDimY, configuration.blockDimZ = checked.block
    configuration.sharedMemBytes = options.shared_mem
    if options.shared_mem:
        allow("max_dynamic_shared_size_bytes", options.shared_mem)
    if shape := checked.cluster:
        allow("non_portable_cluster_size_allowed", True)
        size = attribute("cluster_dimension").clusterDim
        size.x, size.y, size.z = shape
    if options.cooperative:
        attribute("cooperative").cooperative = True
    if attributes:
        configuration.attrs, configuration.numAttrs = attributes, len(attributes)
    return configuration


@contextlib.contextmanager
def _printed() -> Iterator[bytearray]:
    """The driver prints for a kernel through C's standard output. What it printed is there once the block ends."""
    output, original = bytearray(), os.dup(1)
    sys.stdout.flush()
    with tempfile.TemporaryFile() as file:
        os.dup2(file.fileno(), 1)
        try:
            yield output
        finally:
            ctypes.CDLL("ucrtbase" if os.name == "nt" else None).fflush(None)
            os.dup2(original, 1)
            os.close(original)
            file.seek(0)
            output += file.read()
