"""Builds the `.cu` files of a program with nvcc from NVIDIA's wheel, for `ptxemu run`."""

import base64
import contextlib
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import astuple
from pathlib import Path

from ptxemu.host.libraries.catalogue import LIBRARIES
from ptxemu.host.libraries.folder import private_folder
from ptxemu.launch.cuda import nvcc, wheels
from ptxemu.launch.cuda.headers import local_headers
from ptxemu.launch.cuda.job import CompileJob
from ptxemu.launch.cuda.results import remembered

_LINKED = "cuda", "cublas", "cublasLt", "pthread", "dl"


@contextlib.contextmanager
def built(jobs: Sequence[CompileJob]) -> Iterator[tuple[Path, str]]:
    """Yields the program, which is gone afterwards, and the compiler's warnings. It is named after the first file."""
    with private_folder() as libraries:
        others = [(astuple(job), local_headers(job)) for job in jobs[1:]]
        maker = "program", nvcc.identity(), others, [each.soname for each in LIBRARIES]
        program, log = remembered(jobs[0], maker, lambda: _build(jobs, libraries))
        # What runs is a copy that only we can reach, in a folder where code is allowed to run.
        with tempfile.TemporaryDirectory(dir=libraries) as folder:
            (path := Path(folder, jobs[0].path.stem)).write_bytes(base64.b64decode(program))
            path.chmod(0o700)
            yield path, log


def _build(jobs: Sequence[CompileJob], libraries: Path) -> tuple[tuple[str, str], list[str]]:
    logs, files, objects = [], list[str](), []
    with nvcc.workshop(jobs[0]) as folder:
        for number, job in enumerate(jobs[1:]):
            objects.append(f"ptxemu_{number}.o")
            with nvcc.workshop(job) as other:
                logs.append(nvcc.run(job, other, ["--debug", "--compile", "--output-file=ptxemu.o"]))
                files += nvcc.files_read(other)
                shutil.move(other / "ptxemu.o", folder / objects[-1])
        (folder / "ptxemu_libraries").symlink_to(libraries)
        (folder / "ptxemu_wheel").symlink_to(wheels.nvcc_libraries())
        flags = ["--debug", "--output-file=ptxemu_program", "--cudart=shared", "--library-path=ptxemu_libraries"]
        flags += ["--linker-options=-rpath-link=ptxemu_libraries", *(f"--library={name}" for name in _LINKED)]
        logs.append(nvcc.run(jobs[0], folder, [*flags, "--library-path=ptxemu_wheel", *objects]))
        program = base64.b64encode((folder / "ptxemu_program").read_bytes()).decode()
        return (program, "\n".join(filter(None, logs))), [*files, *nvcc.files_read(folder)]
