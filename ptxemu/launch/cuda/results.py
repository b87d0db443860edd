"""The cache of what the compilers made."""

import json
import os
import time
from collections.abc import Callable, Iterable
from dataclasses import astuple
from typing import Any

from ptxemu.base import cache
from ptxemu.base.version import __version__
from ptxemu.launch.cuda.headers import local_headers
from ptxemu.launch.cuda.job import CompileJob


def remembered(job: CompileJob, maker: object, make: Callable[[], tuple[Any, Iterable[str]]]) -> Any:
    """`make` gives a result that JSON can hold, and the files that it is known to have read. `maker` identifies it."""
    included = local_headers(job)
    recipe = f"cuda {json.dumps([__version__, maker, astuple(job), included], default=str)}"
    if stored := cache.lookup(recipe):
        result, stamps = json.loads(stored)
        if stamps == _stamps(stamps):
            return result
    began = time.time_ns()
    result, files = make()
    stamps = _stamps(files)
    # A header may have been saved while the compiler ran.
    if included is not None and included == local_headers(job) and all(each < began for each in stamps.values()):
        cache.store(recipe, json.dumps([result, stamps]).encode())
    return result


def _stamps(files: Iterable[str]) -> dict[str, int]:
    return {file: os.stat(file).st_ctime_ns for file in files if os.path.exists(file)}
