"""PoCL, an OpenCL compiler for CPUs, on one thread. It checks nothing."""

import functools
import os

os.environ["POCL_MAX_PTHREAD_COUNT"] = os.environ["POCL_CPU_MAX_CU_COUNT"] = "1"

from tools.benchmark import opencl

prepare = functools.partial(opencl.prepare, "Portable")
