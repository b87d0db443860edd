"""Oclgrind, an OpenCL interpreter, on one thread. It checks bounds, and here races too."""

import functools
import os

os.environ["OCLGRIND_DATA_RACES"] = os.environ["OCLGRIND_NUM_THREADS"] = "1"

from tools.benchmark import opencl

prepare = functools.partial(opencl.prepare, "Oclgrind")
