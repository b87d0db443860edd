import ctypes
import gc
import os
import random
import subprocess
import sys
import time
from unittest import mock

import pytest

from ptxemu import jit
from ptxemu.jit import POINTER, U64, codegen, compiler
from ptxemu.jit.background import BackgroundJob
from tests.systems import needs_fork

ENDLESS = "import time; time.sleep(600)"


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("PTXEMU_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture
def compiler_does(monkeypatch, tmp_path):
    def replace(source):
        (script := tmp_path / "compiler.py").write_text(source)
        monkeypatch.setattr(codegen, "__file__", str(script))

    return replace


def new_drafts(count):
    """Each function stores a number that no cache has seen."""
    numbers = [random.SystemRandom().getrandbits(63) for _ in range(count)]
    drafts = [jit.draft(lambda cell, n=n: jit.store(cell, jit.constant(n, U64)), [POINTER]) for n in numbers]
    return drafts, numbers


def new_job(count=1):
    drafts, numbers = new_drafts(count)
    return BackgroundJob(drafts), numbers


def stored_by(function):
    cell = ctypes.c_uint64()
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(function.address)(ctypes.byref(cell))
    return cell.value


def test_this_process_only_links():
    job, numbers = new_job(3)
    while not job.is_done:
        time.sleep(0.01)
    with mock.patch.object(codegen, "object_code", side_effect=AssertionError):
        assert list(map(stored_by, job.results())) == numbers


@pytest.mark.parametrize("source", ["raise SystemExit(1)", "print('nonsense')", "import os; os.kill(os.getpid(), 9)"])
def test_what_the_other_process_fails_at_is_compiled_here(compiler_does, source):
    compiler_does(source)
    job, numbers = new_job()
    assert list(map(stored_by, job.results())) == numbers


@pytest.mark.parametrize("executable", [None, "/no/such/python", "/bin/a-program-that-embeds-it"])
def test_without_a_python_to_start_it_is_compiled_here(monkeypatch, executable):
    monkeypatch.setattr(sys, "executable", executable)
    job, numbers = new_job()
    assert job.is_done
    assert list(map(stored_by, job.results())) == numbers


def test_a_job_that_is_dropped_ends_its_process(compiler_does):
    compiler_does(ENDLESS)
    job, _ = new_job()
    process = job.process
    del job
    gc.collect()
    assert process.returncode is not None


@needs_fork
def test_a_fork_leaves_the_job_to_its_parent_and_exiting_ends_it(tmp_path):
    (script := tmp_path / "compiler.py").write_text(ENDLESS)
    program = f"""if True:
        import os, sys
        from tests.jit.test_background import codegen, new_job
        codegen.__file__ = {str(script)!r}
        job, _ = new_job()
        if not (child := os.fork()):
            sys.exit(not job.is_inherited)
        print(os.waitpid(child, 0)[1], job.is_inherited, job.is_done, job.process.pid)"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True, timeout=60)
    *findings, child = done.stdout.split()
    assert findings == ["0", "False", "False"]
    with pytest.raises(ProcessLookupError):
        os.kill(int(child), 0)


def test_many_functions_that_are_needed_at_once_are_shared_among_processes(monkeypatch):
    monkeypatch.setattr(compiler, "usable_cores", lambda: 2)
    monkeypatch.setattr(compiler, "_LINES_FOR_STARTING", 0)
    monkeypatch.setattr(compiler, "_FEWEST_LINES_TO_SHARE", 1)
    monkeypatch.setattr(compiler, "_unlinked", {})
    drafts, numbers = new_drafts(4)
    functions = [draft.compile() for draft in drafts]
    with mock.patch.object(codegen, "object_code", wraps=codegen.object_code) as compiled_here:
        assert list(map(stored_by, functions)) == numbers
    assert compiled_here.call_count == 2
