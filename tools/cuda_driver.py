"""Runs PTX on a real GPU, for the scripts that record its results. It needs `ptxas` and the package cuda-bindings."""

import ctypes
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from cuda.bindings import driver


class DriverError(Exception):
    pass


def checked(outcome):
    """What a driver call returned besides its status."""
    status, *results = outcome
    if status != driver.CUresult.CUDA_SUCCESS:
        raise DriverError(status.name)
    return results[0] if results else None


def start():
    """Returns the GPU's name."""
    checked(driver.cuInit(0))
    device = checked(driver.cuDeviceGet(0))
    checked(driver.cuCtxSetCurrent(checked(driver.cuDevicePrimaryCtxRetain(device))))
    return checked(driver.cuDeviceGetName(100, device)).partition(b"\0")[0].decode()


def ptxas_release():
    return subprocess.run(["ptxas", "--version"], capture_output=True, text=True).stdout.split(", V")[1].split()[0]


def load(text, *flags):
    with tempfile.TemporaryDirectory() as folder:
        source, binary = Path(folder, "module.ptx"), Path(folder, "module.cubin")
        source.write_text(text)
        subprocess.run(["ptxas", "-arch=sm_90", *flags, source, "-o", binary], check=True)
        return checked(driver.cuModuleLoadData(binary.read_bytes()))


def launch(module, name, threads, arguments):
    """Run one block. Arrays are changed in place, and the other arguments are 64-bit integers."""
    arrays = {index: each for index, each in enumerate(arguments) if isinstance(each, np.ndarray)}
    values = list(arguments)
    for index, array in arrays.items():
        values[index] = checked(driver.cuMemAlloc(array.nbytes))
        checked(driver.cuMemcpyHtoD(values[index], array.ctypes.data, array.nbytes))
    function = checked(driver.cuModuleGetFunction(module, name.encode()))
    parameters = tuple(map(int, values)), (ctypes.c_void_p,) * len(values)
    checked(driver.cuLaunchKernel(function, 1, 1, 1, threads, 1, 1, 0, 0, parameters, 0))
    for index, array in arrays.items():
        checked(driver.cuMemcpyDtoH(array.ctypes.data, values[index], array.nbytes))
        checked(driver.cuMemFree(values[index]))
